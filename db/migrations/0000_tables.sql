CREATE SCHEMA IF NOT EXISTS "onceward";
--> statement-breakpoint
CREATE TABLE "onceward"."activity" (
	"consumer" text NOT NULL,
	"bucket" timestamp with time zone NOT NULL,
	"completed" integer DEFAULT 0 NOT NULL,
	"duplicates" integer DEFAULT 0 NOT NULL,
	"failed" integer DEFAULT 0 NOT NULL,
	"deleted" integer DEFAULT 0 NOT NULL,
	"backlog" real,
	"in_flight" real,
	CONSTRAINT "activity_consumer_bucket_pk" PRIMARY KEY("consumer","bucket")
);
--> statement-breakpoint
CREATE TABLE "onceward"."audit" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "onceward"."audit_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"at" timestamp with time zone DEFAULT now() NOT NULL,
	"actor" text NOT NULL,
	"action" text NOT NULL,
	"consumer" text,
	"reason" text NOT NULL,
	"detail" json NOT NULL
);
--> statement-breakpoint
CREATE TABLE "onceward"."consumers" (
	"name" text PRIMARY KEY NOT NULL,
	"paused_at" timestamp with time zone,
	"paused_reason" text,
	"next_slot_at" timestamp with time zone,
	"breaker_open_until" timestamp with time zone,
	"breaker_reason" text
);
--> statement-breakpoint
CREATE TABLE "onceward"."dead_letters" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "onceward"."dead_letters_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"consumer" text NOT NULL,
	"job_id" uuid NOT NULL,
	"event_id" uuid NOT NULL,
	"group_id" text,
	"message_id" text NOT NULL,
	"body" text NOT NULL,
	"attributes" json NOT NULL,
	"enqueued_at" timestamp with time zone NOT NULL,
	"key" text,
	"source" text NOT NULL,
	"receive_count" integer NOT NULL,
	"cause" text NOT NULL,
	"dead_at" timestamp with time zone DEFAULT now() NOT NULL,
	"redriven_at" timestamp with time zone,
	"redrives" integer DEFAULT 0 NOT NULL,
	"resolved_at" timestamp with time zone,
	"resolution" text
);
--> statement-breakpoint
CREATE TABLE "onceward"."email_events" (
	"job_id" uuid NOT NULL,
	"ses_message_id" text NOT NULL,
	"type" text NOT NULL,
	"at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "email_events_job_id_ses_message_id_type_pk" PRIMARY KEY("job_id","ses_message_id","type")
);
--> statement-breakpoint
CREATE TABLE "onceward"."group_locks" (
	"group_id" text PRIMARY KEY NOT NULL,
	"used_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "onceward"."history" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "onceward"."history_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"consumer" text NOT NULL,
	"job_id" uuid NOT NULL,
	"kind" text NOT NULL,
	"attempt" integer,
	"message_id" text,
	"reason" text,
	"detail" json
);
--> statement-breakpoint
CREATE TABLE "onceward"."jobs" (
	"id" uuid PRIMARY KEY NOT NULL,
	"consumer" text NOT NULL,
	"key" text,
	"state" text NOT NULL,
	"group_id" text,
	"event_id" uuid,
	"message_id" text,
	"attempts" integer DEFAULT 0 NOT NULL,
	"fence" integer DEFAULT 0 NOT NULL,
	"step" text,
	"until" timestamp with time zone,
	"crashed_step" text,
	"ran_alone" boolean DEFAULT false NOT NULL,
	"first_call_at" timestamp with time zone,
	"unknown_at" timestamp with time zone,
	"result" text,
	"reason" text,
	"cause" text,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"updated_at" timestamp with time zone DEFAULT now() NOT NULL,
	"resolved_at" timestamp with time zone
);
--> statement-breakpoint
CREATE TABLE "onceward"."open_events" (
	"consumer" text NOT NULL,
	"event_id" uuid NOT NULL,
	"group_id" text,
	"position" bigint NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "open_events_event_id_consumer_pk" PRIMARY KEY("event_id","consumer")
);
--> statement-breakpoint
CREATE TABLE "onceward"."outbox" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "onceward"."outbox_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"event_id" uuid NOT NULL,
	"type" text NOT NULL,
	"topic" text NOT NULL,
	"group_id" text,
	"body" text NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"published_at" timestamp with time zone,
	"refusals" integer DEFAULT 0 NOT NULL,
	"retry_at" timestamp with time zone,
	"reason" text,
	CONSTRAINT "outbox_event_id_unique" UNIQUE("event_id")
);
--> statement-breakpoint
CREATE TABLE "onceward"."parked" (
	"id" uuid PRIMARY KEY NOT NULL,
	"consumer" text NOT NULL,
	"job_id" uuid NOT NULL,
	"event_id" uuid NOT NULL,
	"group_id" text,
	"message_id" text NOT NULL,
	"body" text NOT NULL,
	"attributes" json NOT NULL,
	"enqueued_at" timestamp with time zone NOT NULL,
	"waits_for" text NOT NULL,
	"due_at" timestamp with time zone,
	"wake_id" uuid,
	"wakes" integer DEFAULT 0 NOT NULL,
	"lost_wakes" integer DEFAULT 0 NOT NULL,
	"parked_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "onceward"."suppressed_addresses" (
	"address" text PRIMARY KEY NOT NULL,
	"reason" text NOT NULL,
	"at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE INDEX "dead_letters_job" ON "onceward"."dead_letters" USING btree ("job_id");--> statement-breakpoint
CREATE INDEX "dead_letters_open" ON "onceward"."dead_letters" USING btree ("consumer","cause","id") WHERE "onceward"."dead_letters"."resolved_at" is null;--> statement-breakpoint
CREATE INDEX "dead_letters_resolved" ON "onceward"."dead_letters" USING btree ("resolved_at") WHERE "onceward"."dead_letters"."resolved_at" is not null;--> statement-breakpoint
CREATE INDEX "email_events_at" ON "onceward"."email_events" USING btree ("at");--> statement-breakpoint
CREATE INDEX "group_locks_used" ON "onceward"."group_locks" USING btree ("used_at");--> statement-breakpoint
CREATE INDEX "history_job" ON "onceward"."history" USING btree ("job_id");--> statement-breakpoint
CREATE INDEX "history_message" ON "onceward"."history" USING btree ("message_id");--> statement-breakpoint
CREATE INDEX "history_at" ON "onceward"."history" USING btree ("at");--> statement-breakpoint
CREATE INDEX "history_settled" ON "onceward"."history" USING btree ("at") WHERE "onceward"."history"."kind" in ('reconciled', 'resolved_by_person', 'possible_duplicate');--> statement-breakpoint
CREATE INDEX "jobs_unresolved" ON "onceward"."jobs" USING btree ("consumer","state") WHERE "onceward"."jobs"."resolved_at" is null;--> statement-breakpoint
CREATE INDEX "jobs_resolved" ON "onceward"."jobs" USING btree ("consumer","resolved_at") WHERE "onceward"."jobs"."resolved_at" is not null;--> statement-breakpoint
CREATE INDEX "open_events_order" ON "onceward"."open_events" USING btree ("consumer","group_id","position") WHERE "onceward"."open_events"."group_id" is not null;--> statement-breakpoint
CREATE INDEX "outbox_unpublished" ON "onceward"."outbox" USING btree ("group_id","id") WHERE "onceward"."outbox"."published_at" is null;--> statement-breakpoint
CREATE INDEX "outbox_published" ON "onceward"."outbox" USING btree ("published_at") WHERE "onceward"."outbox"."published_at" is not null;--> statement-breakpoint
CREATE INDEX "parked_due" ON "onceward"."parked" USING btree ("due_at") WHERE "onceward"."parked"."due_at" is not null;--> statement-breakpoint
CREATE INDEX "parked_job" ON "onceward"."parked" USING btree ("job_id");--> statement-breakpoint
CREATE INDEX "parked_event" ON "onceward"."parked" USING btree ("consumer","event_id");