-- Format 3. It commits as a whole, while no process runs. Most of its time goes into copying the finished jobs.
--
-- An older process that `migrate` could not see fails before it changes anything, since the tables and
-- functions with which it publishes an event or starts a job are gone.

-- An app's own objects on a table that changes would be dropped with it, or would mean something else.
DO $$
DECLARE
  dependents text;
BEGIN
  SELECT string_agg(DISTINCT replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', ''), ', ') INTO dependents
  FROM pg_class changed
  JOIN pg_depend ON (refclassid, refobjid) IN (('pg_class'::regclass, changed.oid), ('pg_type'::regclass, reltype))
  LEFT JOIN pg_attribute ON (attrelid, attnum) = (changed.oid, refobjsubid)
  WHERE relnamespace = 'onceward'::regnamespace
    AND (relname IN ('batch_events', 'batch_give_ups', 'dead_letters', 'email_events', 'erased_events', 'erasures',
        'group_locks', 'jobs', 'leases', 'open_events', 'outbox', 'outcomes', 'parked', 'probes', 'redrive_letters',
        'redrives', 'submissions')
      OR (relname = 'batches' AND attname IN ('next_place', 'checked_at')))
    AND CASE classid
      WHEN 'pg_constraint'::regclass THEN objid IN (SELECT oid FROM pg_constraint WHERE contype = 'f')
      WHEN 'pg_trigger'::regclass THEN objid IN (SELECT oid FROM pg_trigger WHERE NOT tgisinternal AND tgname <> 'refuse_other_apps')
      WHEN 'pg_proc'::regclass THEN objid NOT IN (
        SELECT oid FROM pg_proc WHERE pronamespace = 'onceward'::regnamespace AND proname IN ('resolve_job', 'take_turn'))
      ELSE classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_publication_rel'::regclass) END;
  IF dependents IS NOT NULL THEN
    RAISE 'These depend on tables that format 3 replaces: %. Drop them, migrate again, then create them on the new tables, which CHANGELOG.md lists',
      dependents USING ERRCODE = 'dependent_objects_still_exist';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION onceward.current_format() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 3';

CREATE OR REPLACE FUNCTION onceward.refuse_older_format() RETURNS smallint LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'This database has format %, which this process cannot write. Upgrade its Onceward.', onceward.current_format()
    USING ERRCODE = 'OW011';
END $$;

ALTER TABLE onceward.timers ADD COLUMN keys jsonb, ADD COLUMN singletons jsonb, ADD COLUMN first_set_at timestamptz,
  ADD COLUMN format smallint DEFAULT 2 NOT NULL;
ALTER TABLE onceward.timers ALTER COLUMN format SET DEFAULT onceward.refuse_older_format();
CREATE INDEX timers_type ON onceward.timers (type);
ALTER TABLE onceward.batches ADD COLUMN keys jsonb, ADD COLUMN singletons jsonb, ADD COLUMN format smallint DEFAULT 2 NOT NULL;
ALTER TABLE onceward.batches ALTER COLUMN format SET DEFAULT onceward.refuse_older_format();
ALTER TABLE onceward.schedules ADD COLUMN cron text, ADD COLUMN time_zone text, ADD COLUMN when_missed text,
  ADD COLUMN event_id uuid, ADD COLUMN type text, ADD COLUMN body text, ADD COLUMN look_at timestamptz, ADD COLUMN failure text;
CREATE INDEX schedules_look ON onceward.schedules (look_at) WHERE look_at is not null;
CREATE INDEX schedules_event ON onceward.schedules (event_id) WHERE event_id is not null;
CREATE INDEX schedules_stopped ON onceward.schedules (name) WHERE (failure is not null or paused_at is not null);
CREATE TRIGGER refuse_other_apps AFTER INSERT ON onceward.schedules REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION onceward.refuse_other_apps();
CREATE TRIGGER refuse_other_apps_changes AFTER UPDATE ON onceward.schedules REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION onceward.refuse_other_apps();
ALTER TABLE onceward.history ADD COLUMN stack text;
ALTER TABLE onceward.owner ADD COLUMN transport text, ADD COLUMN subscribers jsonb;
ALTER TABLE onceward.consumers ADD COLUMN blocked_until timestamptz, ADD COLUMN blocked_by text,
  ADD COLUMN breaker_opened_at timestamptz, ADD COLUMN isolated_since timestamptz, ADD COLUMN isolated_until timestamptz;
ALTER TABLE onceward.activity ADD COLUMN put_off integer DEFAULT 0 NOT NULL,
  ADD COLUMN busy_seconds real DEFAULT 0 NOT NULL, ADD COLUMN waiting real;
ALTER TABLE onceward.heartbeats ADD COLUMN progressed_at timestamptz;
DROP FUNCTION onceward.add_events, onceward.claim_jobs, onceward.claim_new_job, onceward.claim_new_jobs,
  onceward.note_given_up, onceward.resolve_job, onceward.take_turn;
SET LOCAL maintenance_work_mem = '128MB';
SET LOCAL jit = off;

-- Events stay where they are, and keep their whole bodies. The outbox is now only those that are unsent.
ALTER TABLE onceward.outbox RENAME TO events;
ALTER SEQUENCE onceward.outbox_id_seq RENAME TO events_id_seq;
ALTER INDEX onceward.outbox_pkey RENAME TO events_pkey;
ALTER INDEX onceward.outbox_event_id_unique RENAME TO events_event_id_unique;
ALTER INDEX onceward.outbox_cause RENAME TO events_cause;
DROP INDEX onceward.outbox_tenant;
DROP TRIGGER refuse_other_apps ON onceward.events;
CREATE TABLE onceward.outbox (
  id bigint PRIMARY KEY NOT NULL,
  type text NOT NULL,
  topic text NOT NULL,
  group_id text,
  tenant text,
  refusals integer DEFAULT 0 NOT NULL,
  retry_at timestamptz,
  reason text
);
INSERT INTO onceward.outbox (id, type, topic, group_id, tenant, refusals, retry_at, reason)
SELECT id, type, topic, group_id, tenant, refusals, retry_at, reason FROM onceward.events WHERE published_at IS NULL;
CREATE INDEX outbox_ungrouped ON onceward.outbox (topic,retry_at,id) WHERE group_id is null;
CREATE INDEX outbox_grouped ON onceward.outbox (topic,group_id,id) WHERE group_id is not null;
CREATE INDEX outbox_group ON onceward.outbox (group_id,id) WHERE group_id is not null;
CREATE INDEX outbox_tenant ON onceward.outbox (topic,tenant,id) WHERE tenant is not null and retry_at is null;

-- Jobs.
ALTER TABLE onceward.jobs RENAME TO earlier_jobs;
CREATE OR REPLACE FUNCTION onceward.is_possible_job(state text, step text, until timestamptz, unknown_at timestamptz)
RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF state = 'running' THEN RETURN step IS NOT NULL AND until IS NOT NULL; END IF;
  RETURN step IS NULL
    AND (state IN ('waiting', 'exhausted', 'invalid') OR (state IN ('unknown', 'held') AND unknown_at IS NOT NULL));
END $$;

CREATE TABLE onceward.open_jobs (
  id uuid PRIMARY KEY NOT NULL,
  consumer text NOT NULL,
  key text,
  state text NOT NULL,
  group_id text,
  tenant text,
  event_id uuid,
  message_id text,
  attempts integer DEFAULT 0 NOT NULL,
  fence integer DEFAULT 0 NOT NULL,
  step text,
  until timestamptz,
  crashed_step text,
  ran_alone boolean DEFAULT false NOT NULL,
  first_call_at timestamptz,
  unknown_at timestamptz,
  result text,
  ended_by text,
  never_retry boolean DEFAULT false NOT NULL,
  reason text,
  cause text,
  created_at timestamptz DEFAULT now() NOT NULL,
  updated_at timestamptz DEFAULT now() NOT NULL,
  outcome jsonb,
  singleton uuid,
  successor uuid,
  thrown_from text,
  CONSTRAINT open_jobs_possible_state CHECK (onceward.is_possible_job(state, step, until, unknown_at))
);
INSERT INTO onceward.open_jobs
SELECT id, consumer, key, state, group_id, tenant, event_id, message_id, attempts, fence, step, until, crashed_step,
  ran_alone, first_call_at, unknown_at, result, ended_by, never_retry, reason, cause, created_at, updated_at,
  (SELECT jsonb_build_object('text', text, 'good', is_good) FROM onceward.outcomes WHERE job_id = id)
FROM onceward.earlier_jobs WHERE resolved_at IS NULL;
CREATE INDEX open_jobs_state ON onceward.open_jobs (consumer,state);
CREATE INDEX open_jobs_singleton ON onceward.open_jobs (singleton) WHERE singleton is not null;
CREATE INDEX open_jobs_group ON onceward.open_jobs (group_id) WHERE group_id is not null;
CREATE INDEX open_jobs_tenant_running ON onceward.open_jobs ((consumer || ' ' || tenant)) WHERE num_nulls(tenant, step) = 0;
CREATE TABLE onceward.finished_jobs (
  id uuid NOT NULL,
  resolved_at timestamptz DEFAULT now() NOT NULL,
  event_id uuid,
  consumer text NOT NULL,
  key text,
  group_id text,
  tenant text,
  details jsonb
);
INSERT INTO onceward.finished_jobs (id, resolved_at, event_id, consumer, key, group_id, tenant, details)
SELECT id, resolved_at, event_id, consumer, key, group_id, tenant,
  CASE WHEN state <> 'done' OR attempts > 0 OR fence > 1 OR num_nonnulls(reason, cause, ended_by, outcome.job_id) > 0
    OR greatest(resolved_at - created_at, updated_at - resolved_at) > interval '1 second'
  THEN jsonb_strip_nulls(jsonb_build_object(
    'state', nullif(state, 'done'), 'attempts', nullif(attempts, 0), 'fence', nullif(fence, 1), 'unknownAt', unknown_at,
    'endedBy', ended_by, 'neverRetry', nullif(never_retry, false), 'reason', reason, 'cause', cause,
    'outcome', CASE WHEN outcome.job_id IS NOT NULL THEN jsonb_build_object('text', text, 'good', is_good) END,
    'createdAt', nullif(created_at, resolved_at), 'updatedAt', nullif(updated_at, resolved_at))) END
FROM onceward.earlier_jobs LEFT JOIN onceward.outcomes outcome ON outcome.job_id = id WHERE resolved_at IS NOT NULL;
ALTER TABLE onceward.finished_jobs ADD PRIMARY KEY (id);
CREATE INDEX finished_jobs_period ON onceward.finished_jobs (consumer,date_bin('10 seconds', resolved_at, 'epoch'));
CREATE INDEX finished_jobs_given_up ON onceward.finished_jobs (consumer,resolved_at) WHERE ((details ->> 'state') is not null);
CREATE INDEX finished_jobs_group ON onceward.finished_jobs (group_id,resolved_at) WHERE group_id is not null;
CREATE INDEX finished_jobs_tenant ON onceward.finished_jobs (consumer,tenant,resolved_at) WHERE tenant is not null;
-- Autovacuum would first read all of it. An empty table's statistics would only mislead the planner.
DO $$
BEGIN
  IF EXISTS (SELECT FROM onceward.finished_jobs) THEN ANALYZE onceward.finished_jobs; END IF;
END $$;
CREATE VIEW onceward.jobs AS
SELECT id, consumer, key, state, group_id, tenant, event_id, message_id, attempts, fence, step, until, crashed_step,
  ran_alone, first_call_at, unknown_at, result, ended_by, never_retry, reason, cause, created_at, updated_at,
  NULL::timestamptz AS resolved_at, outcome, singleton, successor, thrown_from
FROM onceward.open_jobs
UNION ALL
SELECT id, consumer, key, coalesce(details ->> 'state', 'done'), group_id, tenant, event_id, NULL::text,
  coalesce((details ->> 'attempts')::integer, 0), coalesce((details ->> 'fence')::integer, 1),
  NULL::text, NULL::timestamptz, NULL::text, false, NULL::timestamptz, (details ->> 'unknownAt')::timestamptz, NULL::text,
  details ->> 'endedBy', coalesce((details ->> 'neverRetry')::boolean, false), details ->> 'reason', details ->> 'cause',
  coalesce((details ->> 'createdAt')::timestamptz, resolved_at), coalesce((details ->> 'updatedAt')::timestamptz, resolved_at),
  resolved_at, details -> 'outcome', NULL::uuid, (details ->> 'successor')::uuid, NULL::text
FROM onceward.finished_jobs;
INSERT INTO onceward.history (at, consumer, job_id, kind, message_id, reason)
SELECT at, consumer, job_id, 'email_reported', ses_message_id, type
FROM onceward.email_events JOIN onceward.earlier_jobs ON id = job_id ORDER BY at;

-- Deliveries. A dead letter that is being redriven and its parked copy become one row, and an event's
-- first stored message joins its open event.
CREATE SEQUENCE onceward.letter_ids;
SELECT setval('onceward.letter_ids', nextval(pg_get_serial_sequence('onceward.dead_letters', 'id')), false);
CREATE TABLE onceward.deliveries (
  event_id uuid NOT NULL,
  copy bigint DEFAULT 0 NOT NULL,
  position bigint NOT NULL,
  created_at timestamptz DEFAULT now() NOT NULL,
  consumer text NOT NULL,
  state text DEFAULT 'queued' NOT NULL,
  keyed_job_id uuid,
  group_id text,
  batch_id uuid,
  sent_at timestamptz,
  job_id uuid,
  message_id text,
  body text,
  attributes json,
  enqueued_at timestamptz,
  tenant text,
  parked_id uuid,
  parked_at timestamptz,
  due_at timestamptz,
  wake_id uuid,
  wakes integer,
  lost_wakes integer,
  needs_type text,
  needs_version double precision,
  in_line_at timestamptz,
  letter_id bigint,
  key text,
  source text,
  receive_count integer,
  cause text,
  dead_at timestamptz,
  redriven_at timestamptz,
  redrives integer,
  redriven_by jsonb,
  resolved_at timestamptz,
  resolution text,
  singleton uuid,
  chosen_job_id uuid,
  CONSTRAINT deliveries_event_id_consumer_copy_pk PRIMARY KEY(event_id,consumer,copy)
);
WITH redriven AS (
  SELECT letter.id AS letter_id, copy.id AS parked_id
  FROM (
    SELECT id, job_id, event_id, row_number() OVER (PARTITION BY job_id, event_id ORDER BY id) AS nth
    FROM onceward.dead_letters WHERE resolved_at IS NULL AND redriven_at IS NOT NULL) letter
  JOIN (
    SELECT id, job_id, event_id, row_number() OVER (PARTITION BY job_id, event_id ORDER BY parked_at DESC, id) AS nth
    FROM onceward.parked) copy USING (job_id, event_id, nth)),
messages AS (
  SELECT coalesce(copy.consumer, letter.consumer) AS consumer, coalesce(copy.event_id, letter.event_id) AS event_id,
    coalesce(copy.job_id, letter.job_id) AS job_id, coalesce(copy.group_id, letter.group_id) AS group_id,
    coalesce(letter.message_id, copy.message_id) AS message_id, coalesce(copy.body, letter.body) AS body,
    coalesce(copy.attributes, letter.attributes) AS attributes, coalesce(copy.enqueued_at, letter.enqueued_at) AS enqueued_at,
    coalesce(copy.waits_for, CASE WHEN letter.resolved_at IS NULL THEN 'dead' ELSE 'closed' END) AS state,
    copy.id AS parked_id, parked_at, due_at, wake_id, wakes, lost_wakes, needs_type, needs_version, tenant, in_line_at,
    letter.id AS letter_id, key, source, receive_count, cause, dead_at, redrives, resolved_at, resolution,
    CASE WHEN copy.id IS NOT NULL OR resolved_at IS NOT NULL THEN redriven_at END AS redriven_at
  FROM onceward.parked copy LEFT JOIN redriven ON redriven.parked_id = copy.id
  FULL JOIN onceward.dead_letters letter ON letter.id = redriven.letter_id),
ranked AS (
  SELECT *, CASE WHEN state <> 'closed' AND 1 = row_number() OVER (
    PARTITION BY consumer, event_id ORDER BY state = 'closed', letter_id, enqueued_at, parked_id) THEN event_id END AS first_of
  FROM messages)
INSERT INTO onceward.deliveries (
  event_id, consumer, copy, position, created_at, state, group_id, batch_id, sent_at,
  job_id, message_id, body, attributes, enqueued_at, tenant,
  parked_id, parked_at, due_at, wake_id, wakes, lost_wakes, needs_type, needs_version, in_line_at,
  letter_id, key, source, receive_count, cause, dead_at, redriven_at, redrives, redriven_by, resolved_at, resolution)
SELECT coalesce(open.event_id, message.event_id), coalesce(open.consumer, message.consumer),
  CASE WHEN open.event_id IS NOT NULL OR (first_of IS NOT NULL AND message.group_id IS NULL) THEN 0
    ELSE nextval('onceward.events_id_seq') END,
  coalesce(open.position, nextval('onceward.events_id_seq')), coalesce(open.created_at, parked_at, dead_at),
  coalesce(state, 'queued'), CASE WHEN open.event_id IS NULL THEN message.group_id ELSE open.group_id END,
  (SELECT batch_id FROM onceward.batch_events member
    WHERE member.event_id = open.event_id AND place >= (SELECT next_place FROM onceward.batches WHERE id = batch_id)),
  (SELECT published_at FROM onceward.events WHERE event_id = open.event_id),
  job_id, message_id, body, attributes, enqueued_at, tenant,
  parked_id, parked_at, due_at, wake_id, wakes, lost_wakes, needs_type, needs_version, in_line_at,
  message.letter_id, key, source, receive_count, cause, dead_at, redriven_at, redrives, sent.redriven_by, resolved_at, resolution
FROM ranked message
FULL JOIN onceward.open_events open ON (open.consumer, open.event_id) = (message.consumer, message.first_of)
LEFT JOIN (
  SELECT letter_id, jsonb_object_agg(redrive_id, nth) AS redriven_by FROM onceward.redrive_letters GROUP BY 1) sent
  ON sent.letter_id = message.letter_id;
INSERT INTO onceward.deliveries (event_id, consumer, copy, position, batch_id, state, resolved_at, resolution)
SELECT event_id, consumer, nextval('onceward.events_id_seq'), 0, batch_id, 'closed', now(), 'discarded'
FROM onceward.batch_give_ups WHERE batch_id IN (SELECT id FROM onceward.batches WHERE given_up IS NULL);
-- Those that do not say what they need would never be asked for. The next worker to read one notes it.
UPDATE onceward.deliveries SET state = CASE WHEN needs_type IS NULL THEN 'time' ELSE state END,
  due_at = CASE WHEN needs_type IS NULL THEN now() END, wake_id = NULL
WHERE state = 'newer_worker';
CREATE INDEX deliveries_order ON onceward.deliveries (consumer,group_id,position) WHERE group_id is not null and copy = 0;
CREATE INDEX deliveries_batch ON onceward.deliveries (batch_id,copy) WHERE batch_id is not null;
CREATE INDEX deliveries_job ON onceward.deliveries (job_id) WHERE job_id is not null;
CREATE UNIQUE INDEX deliveries_parked ON onceward.deliveries (parked_id) WHERE parked_id is not null;
CREATE INDEX deliveries_due ON onceward.deliveries (consumer,due_at,position) WHERE due_at is not null;
CREATE INDEX deliveries_tenant_due ON onceward.deliveries (consumer,tenant,due_at,position) WHERE due_at is not null and tenant is not null;
CREATE INDEX deliveries_for_newer_worker ON onceward.deliveries (consumer,needs_type,needs_version) WHERE state = 'newer_worker';
CREATE INDEX deliveries_tenant_line ON onceward.deliveries ((consumer || ' ' || tenant),in_line_at) WHERE state = 'tenant' and due_at is null;
CREATE INDEX deliveries_tenant_called ON onceward.deliveries ((consumer || ' ' || tenant)) WHERE state = 'tenant' and num_nonnulls(due_at) = 1;
CREATE UNIQUE INDEX deliveries_letter ON onceward.deliveries (letter_id) WHERE letter_id is not null;
CREATE INDEX deliveries_open_letters ON onceward.deliveries (consumer,cause,letter_id) WHERE dead_at is not null and resolved_at is null;
CREATE INDEX deliveries_redriven ON onceward.deliveries USING gin (redriven_by) WHERE redriven_by is not null;
CREATE INDEX deliveries_keyed ON onceward.deliveries (keyed_job_id) WHERE keyed_job_id is not null;
CREATE INDEX deliveries_singleton ON onceward.deliveries (singleton,position) WHERE singleton is not null and copy = 0;
CREATE INDEX deliveries_behind_singleton ON onceward.deliveries (singleton) WHERE state = 'singleton';
CREATE INDEX deliveries_closed ON onceward.deliveries (resolved_at) WHERE resolved_at is not null;

-- Work that has begun keeps the key that it began under.
CREATE TABLE onceward.event_keys (
  event_id uuid NOT NULL,
  content_id uuid NOT NULL,
  job_id uuid NOT NULL,
  created_at timestamptz DEFAULT now() NOT NULL,
  consumer text NOT NULL,
  key text NOT NULL,
  CONSTRAINT event_keys_event_id_consumer_content_id_pk PRIMARY KEY(event_id,consumer,content_id)
);
CREATE INDEX event_keys_created ON onceward.event_keys (created_at);
WITH begun AS MATERIALIZED (
  SELECT id, consumer, event_id, to_json(key)::text AS key FROM onceward.open_jobs job
  WHERE key IS NOT NULL
    -- A job's row cuts a long key short, and then it no longer gives the job's ID.
    AND id = left(encode(sha256(convert_to(
      format('["job",%s,%s]', to_json(consumer), to_json(key)), 'UTF8')), 'hex'), 32)::uuid
    -- A person's correction may be about to give it another key.
    AND (state <> 'waiting' OR result IS NOT NULL OR NOT EXISTS (
      SELECT FROM onceward.history
      WHERE job_id = job.id AND kind = 'redriven' AND strpos(detail::text, '"replacedBody"') > 0 OFFSET 0))),
copies AS (
  SELECT id AS job_id, event_id FROM begun WHERE event_id IS NOT NULL
  UNION SELECT job_id, event_id FROM onceward.deliveries WHERE job_id IS NOT NULL AND state <> 'closed'),
keyed AS (
  INSERT INTO onceward.event_keys (event_id, consumer, content_id, job_id, key)
  SELECT copies.event_id, consumer, '00000000-0000-0000-0000-000000000000', (array_agg(id))[1], min(key)
  FROM copies JOIN begun ON begun.id = copies.job_id
  -- A producer may have given two bodies one ID.
  GROUP BY consumer, copies.event_id HAVING count(*) = 1
  RETURNING event_id, consumer, job_id)
INSERT INTO onceward.deliveries (event_id, consumer, keyed_job_id, position)
SELECT event_id, consumer, job_id,
  coalesce((SELECT id FROM onceward.events WHERE event_id = keyed.event_id), nextval('onceward.events_id_seq'))
FROM keyed
ON CONFLICT (event_id, consumer, copy) DO UPDATE SET keyed_job_id = excluded.keyed_job_id;

-- Runs.
CREATE TABLE onceward.runs (
  id uuid NOT NULL,
  kind text NOT NULL,
  consumer text DEFAULT '' NOT NULL,
  state jsonb DEFAULT '{}'::jsonb NOT NULL,
  audit_id bigint,
  started_at timestamptz DEFAULT now() NOT NULL,
  next_at timestamptz,
  ended_at timestamptz,
  CONSTRAINT runs_id_kind_consumer_pk PRIMARY KEY(id,kind,consumer)
);
INSERT INTO onceward.runs (id, kind, consumer, state, audit_id, started_at, next_at, ended_at)
-- jsonb refuses the escapes of NUL and of a lone surrogate, which an error's words may have.
SELECT id, 'redrive', '', regexp_replace(state::text, E'\\\\u(0000|d[89a-f]..)', E'\\\\ufffd', 'g')::jsonb,
  audit_id, started_at, next_at, ended_at
FROM onceward.redrives
UNION ALL
SELECT subject, 'erasure', '', '{}', NULL, erased_at, due_at, NULL FROM onceward.erasures
UNION ALL
SELECT id, 'submission', '', jsonb_strip_nulls(jsonb_build_object(
    'title', title, 'back', back, 'progress', progress, 'isStopping', is_stopping,
    'ending', regexp_replace(ending::text, E'\\\\u(0000|d[89a-f]..)', E'\\\\ufffd', 'g')::jsonb)),
  NULL, touched_at, touched_at, NULL
FROM onceward.submissions
UNION ALL
SELECT id, 'probe', consumer, jsonb_build_object(
    'returns', returns, 'isTaken', taken_at IS NOT NULL, 'isCollected', collected_at IS NOT NULL,
    'hasReturned', returned_at IS NOT NULL),
  NULL, sent_at, NULL, NULL
FROM onceward.probes;
CREATE INDEX runs_started ON onceward.runs (kind,started_at);
CREATE INDEX runs_next ON onceward.runs (kind,next_at) WHERE next_at is not null;

-- Erased events.
ALTER TABLE onceward.subject_events ADD COLUMN is_erased boolean DEFAULT false NOT NULL;
DROP INDEX onceward.subject_events_at;
INSERT INTO onceward.subject_events (event_id, subject, at, is_erased)
SELECT event_id, subject, now(), true FROM onceward.erased_events
ON CONFLICT (event_id) DO UPDATE SET subject = excluded.subject, is_erased = true;
CREATE INDEX subject_events_at ON onceward.subject_events (at) WHERE NOT is_erased;

-- Locks. Nobody holds one now.
CREATE TABLE onceward.locks (
  name text PRIMARY KEY NOT NULL,
  holder uuid,
  expires_at timestamptz
);

-- A role keeps its rights on what each table has become. `migrate` extends those on `jobs` and `outbox` to the rest.
-- That includes the tables' owner, since the new ones belong to the role that migrates.
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT format('GRANT %s ON onceward.%I TO %s', privilege_type, heir,
      CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM (VALUES
      ('events', 'outbox'), ('events', 'event_keys'), ('earlier_jobs', 'jobs'), ('earlier_jobs', 'open_jobs'),
      ('earlier_jobs', 'finished_jobs'), ('open_events', 'deliveries'), ('parked', 'deliveries'),
      ('dead_letters', 'deliveries'), ('group_locks', 'locks'), ('leases', 'locks'), ('redrives', 'runs'),
      ('erasures', 'runs'), ('submissions', 'runs'), ('probes', 'runs'),
      ('erased_events', 'subject_events')) AS became(earlier, heir)
    JOIN pg_class ON relname = earlier AND relnamespace = 'onceward'::regnamespace,
      aclexplode(coalesce(relacl, acldefault('r', relowner)))
    UNION ALL
    SELECT format('GRANT %s (%I) ON onceward.jobs TO %s', privilege_type, attname,
      CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_attribute, aclexplode(attacl) WHERE attrelid = 'onceward.earlier_jobs'::regclass
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
-- A worker's role may have rights on the tables alone.
GRANT USAGE ON SEQUENCE onceward.events_id_seq, onceward.letter_ids TO PUBLIC;

DROP TABLE onceward.earlier_jobs, onceward.outcomes, onceward.email_events, onceward.open_events, onceward.parked,
  onceward.dead_letters, onceward.batch_events, onceward.batch_give_ups, onceward.redrives, onceward.redrive_letters,
  onceward.erasures, onceward.erased_events, onceward.submissions, onceward.probes, onceward.leases, onceward.group_locks;
DROP FUNCTION onceward.is_possible_job(text, text, timestamptz, timestamptz, text, timestamptz);
ALTER TABLE onceward.batches DROP COLUMN next_place, DROP COLUMN checked_at;
ALTER TABLE onceward.events
  DROP COLUMN published_at, DROP COLUMN refusals, DROP COLUMN retry_at, DROP COLUMN reason, ALTER COLUMN body DROP NOT NULL,
  ADD COLUMN keys jsonb, ADD COLUMN app text, ADD COLUMN version integer, ADD COLUMN fields text;

-- The functions that are new or changed, as in db/functions.

CREATE OR REPLACE FUNCTION onceward.body_of(event onceward.events) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT coalesce(event.body,
    '{"specversion":"1.0","id":"' || event.event_id::text || '","source":' || to_json('/' || event.app)::text
    || ',"type":' || to_json(event.type)::text || ',"dataversion":' || event.version::text
    || ',"time":"' || to_char(event.created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')
    || '","datacontenttype":"application/json",' || event.fields || '}')
$$;

CREATE OR REPLACE FUNCTION onceward.admit_publisher(publishing text) RETURNS jsonb
STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  owning text;
  known jsonb;
BEGIN
  SELECT app, CASE WHEN transport = 'postgres' THEN coalesce(subscribers, '{}') END INTO owning, known FROM onceward.owner;
  IF publishing <> owning THEN
    RAISE 'This database belongs to the app "%", which would never deliver the events of "%". Give each app a database of its own.',
      owning, publishing USING ERRCODE = 'OW010';
  END IF;
  RETURN known;
END $$;

CREATE OR REPLACE FUNCTION onceward.usual_job(for_consumer text, job uuid, event uuid, is_locked boolean) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $$
  SELECT job FROM onceward.deliveries
  WHERE is_locked AND event_id = event AND consumer = for_consumer AND copy = 0
    AND (state, keyed_job_id, group_id) IS NOT DISTINCT FROM ('queued', job, NULL)
    AND NOT EXISTS (SELECT FROM onceward.open_jobs WHERE id = job OFFSET 0)
$$;

CREATE OR REPLACE FUNCTION onceward.lock_as_usual(job uuid, in_group text, content uuid) RETURNS boolean LANGUAGE sql AS $$
  SELECT CASE WHEN in_group IS NULL AND content IS NULL AND current_setting('transaction_isolation') = 'read committed'
    THEN pg_try_advisory_xact_lock(uuid_hash_extended(job, 0)) ELSE false END
$$;

CREATE OR REPLACE FUNCTION onceward.read_parked(for_consumer text, ids uuid[]) RETURNS SETOF onceward.deliveries
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN QUERY SELECT * FROM onceward.deliveries WHERE parked_id = ANY (ids) AND consumer = for_consumer;
END $$;

CREATE OR REPLACE FUNCTION onceward.sendable_events(
  of_topic text, after_group text, from_id bigint, known_topics text[], known_types text[], most integer, most_bytes bigint)
RETURNS TABLE (
  id bigint, event_id uuid, type text, topic text, group_id text, tenant text, body text, refusals integer,
  created_at timestamptz)
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
    -- From group to group through the index, so that a deep group costs no more than any other.
    WITH RECURSIVE firsts AS (
      SELECT NULL::bigint AS id, after_group AS group_id, NULL::timestamptz AS retry_at
      UNION ALL
      SELECT next.id, next.group_id, next.retry_at FROM firsts, LATERAL (
        SELECT id, topic, group_id, retry_at FROM onceward.outbox
        WHERE group_id IS NOT NULL AND (topic, group_id) > (of_topic, firsts.group_id)
        ORDER BY topic, group_id, id LIMIT 1) next
      WHERE next.topic = of_topic)
    SELECT id, event_id, type, topic, group_id, tenant, body, refusals, created_at FROM (
      SELECT *, sum(octet_length(body)) OVER (
        PARTITION BY group_id IS NULL, group_id IS NULL AND retry_at IS NULL ORDER BY group_id, id) AS bytes
      FROM onceward.outbox unsent, LATERAL (
        SELECT event_id, onceward.body_of(own) AS body, created_at FROM onceward.events own
        WHERE id = unsent.id LIMIT 1) event
      WHERE id = ANY (
        ARRAY(
          SELECT id FROM onceward.outbox WHERE group_id IS NULL AND topic = of_topic AND retry_at IS NULL AND id >= from_id
          ORDER BY retry_at, id LIMIT most)
        || ARRAY(
          SELECT id FROM onceward.outbox WHERE group_id IS NULL AND topic = of_topic AND retry_at <= now()
          ORDER BY retry_at, id LIMIT most)
        || ARRAY(
          SELECT id FROM firsts
          WHERE id IS NOT NULL AND (retry_at IS NULL OR retry_at <= now()) AND id = (
            -- With `group_id =`, the planner may walk the primary key from the oldest event.
            SELECT id FROM onceward.outbox
            WHERE group_id >= firsts.group_id AND (topic = of_topic OR topic = ANY (known_topics) OR type = ANY (known_types))
            ORDER BY group_id, id LIMIT 1)
          LIMIT most))) chosen
    WHERE bytes <= most_bytes ORDER BY group_id NULLS FIRST, id;
END $$;

CREATE OR REPLACE FUNCTION onceward.waiting_topics() RETURNS SETOF text
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
  RETURN QUERY
    WITH RECURSIVE ungrouped AS (
      (SELECT topic FROM onceward.outbox WHERE group_id IS NULL ORDER BY topic LIMIT 1)
      UNION ALL
      SELECT next.topic FROM ungrouped, LATERAL (
        SELECT topic FROM onceward.outbox WHERE group_id IS NULL AND topic > ungrouped.topic ORDER BY topic LIMIT 1) next),
    grouped AS (
      (SELECT topic FROM onceward.outbox WHERE group_id IS NOT NULL ORDER BY topic LIMIT 1)
      UNION ALL
      SELECT next.topic FROM grouped, LATERAL (
        SELECT topic FROM onceward.outbox WHERE group_id IS NOT NULL AND topic > grouped.topic ORDER BY topic LIMIT 1) next)
    TABLE ungrouped UNION TABLE grouped;
END $$;

CREATE OR REPLACE FUNCTION onceward.add_dead_letters(messages json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  message json;
  given onceward.deliveries;
  parked_in bigint;
  held_in bigint;
BEGIN
  FOR message IN SELECT json_array_elements(messages) LOOP
    given := json_populate_record(NULL::onceward.deliveries, message);
    given.attributes := message ->> 'attributes';
    SELECT copy INTO parked_in FROM onceward.deliveries
    WHERE parked_id = given.parked_id AND (given.source = 'parked' OR job_id = given.job_id) FOR NO KEY UPDATE;
    -- Another worker has dealt with it.
    CONTINUE WHEN given.source = 'parked' AND parked_in IS NULL;
    CONTINUE WHEN parked_in IS NULL AND EXISTS (
      SELECT FROM onceward.deliveries
      WHERE job_id = given.job_id AND state = 'closed' AND message_id = given.message_id);

    SELECT copy INTO held_in FROM onceward.deliveries
    WHERE event_id = given.event_id AND consumer = given.consumer
      AND (copy = parked_in OR (job_id = given.job_id AND letter_id IS NOT NULL AND state <> 'closed'))
    ORDER BY letter_id IS NULL, copy IS DISTINCT FROM parked_in LIMIT 1 FOR NO KEY UPDATE;
    IF NOT FOUND THEN
      -- An event that is ours or in a group, and is not owed, has ended. Its late copy must hold up no group or batch.
      IF EXISTS (SELECT FROM onceward.deliveries WHERE event_id = given.event_id AND consumer = given.consumer AND copy = 0)
        OR (given.group_id IS NULL AND NOT EXISTS (SELECT FROM onceward.events WHERE event_id = given.event_id))
      THEN
        PERFORM onceward.add_delivery(given.consumer, given.event_id, given.group_id);
      END IF;
      held_in := onceward.store_message(given);
    END IF;

    IF parked_in <> held_in THEN
      DELETE FROM onceward.deliveries WHERE parked_id = given.parked_id AND copy > 0;
      UPDATE onceward.deliveries
      SET state = 'queued', job_id = NULL, message_id = NULL, body = NULL, attributes = NULL, enqueued_at = NULL,
        parked_id = NULL, parked_at = NULL, due_at = NULL, wake_id = NULL, in_line_at = NULL
      WHERE parked_id = given.parked_id;
    END IF;
    UPDATE onceward.deliveries
    SET state = 'dead', job_id = given.job_id, key = given.key, cause = given.cause, redriven_at = NULL,
      body = CASE WHEN parked_in <> held_in THEN given.body ELSE body END,
      parked_id = NULL, parked_at = NULL, due_at = NULL, wake_id = NULL, in_line_at = NULL,
      letter_id = coalesce(letter_id, nextval('onceward.letter_ids')), dead_at = coalesce(dead_at, now()),
      source = coalesce(source, given.source), receive_count = coalesce(receive_count, given.receive_count),
      redrives = coalesce(redrives, 0)
    WHERE event_id = given.event_id AND consumer = given.consumer AND copy = held_in;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.add_delivery(for_consumer text, event uuid, in_group text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  INSERT INTO onceward.deliveries AS owed (event_id, consumer, group_id, position, batch_id)
  SELECT event, for_consumer, CASE WHEN in_group IS NOT NULL THEN coalesce(own.group_id, in_group) END,
    coalesce(own.id, nextval('onceward.events_id_seq')),
    (SELECT (array_agg(batch_id ORDER BY batch_id))[1] FROM onceward.deliveries WHERE event_id = event AND copy = 0)
  FROM (SELECT) always LEFT JOIN onceward.events own ON own.event_id = event
  ON CONFLICT (event_id, consumer, copy) DO UPDATE SET group_id = excluded.group_id
  WHERE owed.group_id IS NULL AND excluded.group_id IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION onceward.await_events(seconds float8) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  deadline CONSTANT timestamptz := clock_timestamp() + make_interval(secs => seconds);
BEGIN
  -- A server that a switchover left behind may never see another event. The error ends the connection.
  IF current_setting('transaction_read_only')::boolean THEN
    RAISE 'The relay is connected to a read-only server.' USING ERRCODE = 'read_only_sql_transaction';
  END IF;
  WHILE clock_timestamp() < deadline LOOP
    EXIT WHEN EXISTS (SELECT FROM onceward.outbox WHERE id > (SELECT max(id) - 32 FROM onceward.events));
    PERFORM pg_sleep(0.004);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.await_first_attempts(events uuid[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
  owed record;
BEGIN
  -- xmax is 0 in a row that nobody has locked.
  FOR owed IN
    SELECT consumer, event_id FROM onceward.deliveries WHERE event_id = ANY (events) AND copy = 0 AND xmax::text <> '0'
  LOOP
    BEGIN
      PERFORM FROM onceward.deliveries WHERE event_id = owed.event_id AND consumer = owed.consumer AND copy = 0 FOR UPDATE;
      RAISE SQLSTATE 'OW000';
    EXCEPTION WHEN SQLSTATE 'OW000' THEN NULL;
    END;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.call_next_in_line(for_consumer text, for_tenant text, default_concurrency integer, seconds float8)
RETURNS SETOF onceward.deliveries
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  line CONSTANT text := for_consumer || ' ' || for_tenant;
  room integer;
BEGIN
  SELECT least(coalesce(concurrency, default_concurrency), allowance) INTO room FROM onceward.tenants
  WHERE consumer = for_consumer AND name = for_tenant AND paused_at IS NULL AND down_since IS NULL
    AND next_slot_ms <= extract(epoch FROM clock_timestamp()) * 1000;
  IF room IS NULL THEN RETURN; END IF;
  SELECT room - count(*) INTO room FROM (
    SELECT unnest(onceward.running_jobs(for_consumer, for_tenant))
    UNION SELECT job_id FROM onceward.deliveries
    WHERE consumer || ' ' || tenant = line AND state = 'tenant' AND num_nonnulls(due_at) = 1) taken;
  IF room <= 0 THEN RETURN; END IF;
  RETURN QUERY
    UPDATE onceward.deliveries SET due_at = clock_timestamp() + make_interval(secs => seconds) WHERE parked_id = (
      SELECT parked_id FROM onceward.deliveries
      WHERE consumer || ' ' || tenant = line AND state = 'tenant' AND due_at IS NULL
      ORDER BY in_line_at LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING *;
END $$;

CREATE OR REPLACE FUNCTION onceward.close_deliveries(for_consumer text, job uuid, ending text, events uuid[])
RETURNS uuid LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  one record;
  groups text[];
  one_group text;
  follower uuid;
BEGIN
  events := events || ARRAY(SELECT event_id FROM onceward.deliveries WHERE job_id = job AND state <> 'closed');
  FOR one IN
    SELECT event_id, copy, group_id, singleton, job_id FROM onceward.deliveries
    WHERE event_id = ANY (events) AND consumer = for_consumer AND state <> 'closed'
    ORDER BY event_id, copy FOR NO KEY UPDATE
  LOOP
    IF one.copy = 0 AND one.group_id IS NOT NULL THEN groups := groups || one.group_id; END IF;
    IF coalesce(one.job_id = job, true) THEN
      PERFORM onceward.end_delivery(one.event_id, for_consumer, one.copy, ending);
    ELSE
      -- Its message is another job's: a copy that nobody has read, or another body under the same ID.
      UPDATE onceward.deliveries
      SET copy = nextval('onceward.events_id_seq'), batch_id = CASE WHEN ending <> 'done' THEN batch_id END,
        due_at = CASE WHEN state = 'turn' THEN now() ELSE due_at END,
        state = CASE WHEN state = 'turn' THEN 'time' ELSE state END
      WHERE event_id = one.event_id AND consumer = for_consumer AND copy = one.copy;
    END IF;
    IF one.singleton IS NOT NULL THEN PERFORM onceward.move_singleton_on(one.singleton); END IF;
  END LOOP;
  IF cardinality(groups) > 1 THEN groups := ARRAY(SELECT DISTINCT unnest(groups) ORDER BY 1); END IF;
  FOREACH one_group IN ARRAY coalesce(groups, '{}') LOOP
    follower := coalesce(onceward.move_group_on(for_consumer, one_group), follower);
  END LOOP;
  RETURN follower;
END $$;

CREATE OR REPLACE FUNCTION onceward.drop_events(for_consumer text, events uuid[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
  groups text[];
  one_group text;
BEGIN
  WITH dropped AS (DELETE FROM onceward.deliveries WHERE event_id = ANY (events) AND consumer = for_consumer RETURNING *),
  counted AS (
    INSERT INTO onceward.deliveries (event_id, consumer, copy, position, batch_id, state, resolved_at, resolution)
    SELECT event_id, consumer, nextval('onceward.events_id_seq'), position, batch_id, 'closed', now(), 'discarded'
    FROM dropped WHERE batch_id IS NOT NULL AND resolution IS DISTINCT FROM 'done')
  SELECT array_agg(DISTINCT group_id ORDER BY group_id) INTO groups FROM dropped WHERE copy = 0 AND group_id IS NOT NULL;
  FOREACH one_group IN ARRAY coalesce(groups, '{}') LOOP
    PERFORM onceward.move_group_on(for_consumer, one_group);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.end_delivery(event uuid, for_consumer text, its_copy bigint, ending text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  DELETE FROM onceward.deliveries
  WHERE event_id = event AND consumer = for_consumer AND copy = its_copy
    AND letter_id IS NULL AND (batch_id IS NULL OR ending = 'done');
  IF FOUND THEN RETURN; END IF;
  UPDATE onceward.deliveries
  SET state = 'closed', resolved_at = now(), resolution = ending, copy = nextval('onceward.events_id_seq'),
    parked_id = NULL, parked_at = NULL, due_at = NULL, wake_id = NULL, in_line_at = NULL,
    body = CASE WHEN letter_id IS NOT NULL THEN body END, attributes = CASE WHEN letter_id IS NOT NULL THEN attributes END
  WHERE event_id = event AND consumer = for_consumer AND copy = its_copy;
END $$;

CREATE OR REPLACE FUNCTION onceward.end_first_deliveries(for_consumer text, events uuid[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
  ended integer;
BEGIN
  DELETE FROM onceward.deliveries
  WHERE event_id = ANY (events) AND consumer = for_consumer AND copy = 0 AND state = 'queued' AND group_id IS NULL;
  GET DIAGNOSTICS ended = ROW_COUNT;
  RETURN ended;
END $$;

CREATE OR REPLACE FUNCTION onceward.finish_first_leases(ids uuid[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  job uuid;
  finished onceward.finished_jobs;
BEGIN
  FOREACH job IN ARRAY ids LOOP
    finished := onceward.resolve_job(job, 'done', 1);
    IF onceward.end_first_deliveries(finished.consumer, ARRAY[finished.event_id]) = 0
      OR EXISTS (SELECT FROM onceward.deliveries WHERE job_id = job)
      OR EXISTS (SELECT FROM onceward.heartbeats WHERE job_id = job)
    THEN
      PERFORM onceward.finish_job(job, 'done', NULL, NULL);
    END IF;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.finish_job(job uuid, new_state text, held_fence integer, this_event uuid)
RETURNS uuid LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  finished CONSTANT onceward.finished_jobs := onceward.resolve_job(job, new_state, held_fence);
BEGIN
  DELETE FROM onceward.heartbeats WHERE job_id = job;
  RETURN onceward.close_deliveries(
    finished.consumer, job, coalesce(finished.details ->> 'state', 'done'), ARRAY[finished.event_id, this_event]);
END $$;

CREATE OR REPLACE FUNCTION onceward.first_event_since(since timestamptz) RETURNS bigint
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  -- From below it, every search would go by the oldest event's time, which a wrong clock may have set.
  low bigint := (SELECT coalesce(min(id), 0) FROM onceward.events);
  high bigint := (SELECT coalesce(max(id), 0) + 1 FROM onceward.events);
  middle bigint;
BEGIN
  WHILE low < high LOOP
    middle := (low + high) / 2;
    IF (SELECT created_at FROM onceward.events WHERE id >= middle ORDER BY id LIMIT 1) < since THEN
      low := middle + 1;
    ELSE
      high := middle;
    END IF;
  END LOOP;
  RETURN low;
END $$;

CREATE OR REPLACE FUNCTION onceward.head_of_group(for_consumer text, in_group text) RETURNS uuid
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (
    SELECT event_id FROM onceward.deliveries
    WHERE consumer = for_consumer AND group_id = in_group AND copy = 0 ORDER BY position LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION onceward.insert_events(publishing text, given text, owed_json text, batch text) RETURNS text
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  -- On the clock by which workers later judge an event's age.
  published CONSTANT timestamptz := clock_timestamp();
  owed CONSTANT jsonb := owed_json::jsonb;
  subscribers CONSTANT jsonb := onceward.admit_publisher(publishing);
BEGIN
  WITH added AS (
    INSERT INTO onceward.events (event_id, type, topic, group_id, tenant, caused_by, keys, app, version, fields, created_at)
    SELECT event_id, type, topic, group_id, tenant, caused_by, keys, publishing, version, fields, published
    FROM ROWS FROM (json_to_recordset(given::json) AS (
      event_id uuid, type text, topic text, group_id text, tenant text, caused_by uuid, keys jsonb,
      version integer, fields text)) WITH ORDINALITY
    ORDER BY ordinality
    RETURNING id, event_id, type, topic, group_id, tenant),
  unsent AS (
    INSERT INTO onceward.outbox (id, type, topic, group_id, tenant)
    SELECT id, type, topic, group_id, tenant FROM added WHERE subscribers IS NULL)
  INSERT INTO onceward.deliveries (event_id, consumer, keyed_job_id, singleton, group_id, position, created_at, batch_id, due_at, tenant)
  SELECT event_id, consumer, (route ->> 'job')::uuid, (route ->> 'singleton')::uuid,
    CASE WHEN (route -> 'ordered')::boolean THEN group_id END, id, published, batch::uuid,
    CASE WHEN subscribers IS NOT NULL THEN published END, CASE WHEN subscribers IS NOT NULL THEN tenant END
  FROM added, jsonb_each(coalesce(subscribers -> type, '{}') || (owed -> event_id::text)) AS owing(consumer, route);
  RETURN '';
END $$;

CREATE OR REPLACE FUNCTION onceward.join_group(for_consumer text, job uuid, event uuid, in_group text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM onceward.finished_jobs WHERE id = job) THEN
    PERFORM onceward.add_delivery(for_consumer, event, in_group);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION onceward.lock_jobs(for_consumer text, requests json, waits boolean) RETURNS SETOF uuid
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  request record;
  groups text[] := '{}';
  one_group text;
BEGIN
  FOR request IN
    SELECT * FROM json_to_recordset(requests) AS r(job uuid, earlier uuid, event uuid, "group" text, joins boolean)
  LOOP
    IF waits THEN
      PERFORM pg_advisory_xact_lock(uuid_hash_extended(request.job, 0));
    ELSIF NOT (pg_try_advisory_xact_lock(uuid_hash_extended(request.job, 0))
        AND coalesce(pg_try_advisory_xact_lock(uuid_hash_extended(request.earlier, 0)), true)) THEN
      RETURN NEXT request.job;
      CONTINUE;
    END IF;
    CONTINUE WHEN request.joins IS NOT TRUE;
    SELECT group_id INTO one_group FROM onceward.deliveries
    WHERE event_id = request.event AND consumer = for_consumer AND copy = 0;
    IF one_group IS NULL AND request."group" IS NOT NULL THEN
      PERFORM onceward.join_group(for_consumer, request.job, request.event, request."group");
      SELECT group_id INTO one_group FROM onceward.deliveries
      WHERE event_id = request.event AND consumer = for_consumer AND copy = 0;
    END IF;
    groups := groups || coalesce(one_group, request."group");
  END LOOP;
  -- Held until commit, as in move_group_on. So a follower that is parked in this transaction is
  -- either seen by the finishing head, or sees that the head has finished.
  PERFORM onceward.lock_group(for_consumer, name)
  FROM (SELECT DISTINCT unnest(groups) AS name ORDER BY 1) sorted WHERE name IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION onceward.lock_outbox_groups(groups text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
  taken tid[];
BEGIN
  WITH locked AS (
    INSERT INTO onceward.locks (name) SELECT DISTINCT unnest(groups) ORDER BY 1
    ON CONFLICT (name) DO UPDATE SET holder = NULL RETURNING ctid)
  SELECT array_agg(ctid) INTO taken FROM locked;
  DELETE FROM onceward.locks WHERE ctid = ANY (taken);
END $$;

CREATE OR REPLACE FUNCTION onceward.lock_tenants(for_consumer text, names text[], most integer)
RETURNS TABLE (tenant_row onceward.tenants, running uuid[], called uuid[], waiting integer)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  one text;
  line text;
BEGIN
  FOR one IN SELECT DISTINCT unnest(names) ORDER BY 1 LOOP
    -- This locks a row that exists, and writes no new version of it.
    INSERT INTO onceward.tenants (consumer, name) VALUES (for_consumer, one)
    ON CONFLICT (consumer, name) DO UPDATE SET failures = 0 WHERE false;
    SELECT * INTO tenant_row FROM onceward.tenants WHERE consumer = for_consumer AND name = one;
    line := for_consumer || ' ' || one;
    running := onceward.running_jobs(for_consumer, one);
    called := ARRAY(
      SELECT job_id FROM onceward.deliveries
      WHERE consumer || ' ' || tenant = line AND state = 'tenant' AND num_nonnulls(due_at) = 1);
    SELECT count(*) INTO waiting FROM (
      SELECT FROM onceward.deliveries
      WHERE consumer || ' ' || tenant = line AND state = 'tenant' AND due_at IS NULL
      ORDER BY in_line_at LIMIT most) front;
    RETURN NEXT;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.may_start_new(
  for_consumer text, job uuid, event uuid, in_group text, of_type text, content uuid, exact_key text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  owed record;
  inserted tid;
BEGIN
  IF NOT pg_try_advisory_xact_lock(uuid_hash_extended(job, 0)) THEN RETURN false; END IF;
  SELECT state, job_id, keyed_job_id, group_id INTO owed
  FROM onceward.deliveries WHERE event_id = event AND consumer = for_consumer AND copy = 0;
  IF owed.group_id IS DISTINCT FROM in_group THEN RETURN false; END IF;
  -- A follower whose turn has come is parked, though its job has not begun.
  IF owed.state <> 'queued' AND (owed.state = 'time' AND owed.job_id = job AND in_group IS NOT NULL) IS NOT TRUE THEN
    RETURN false;
  END IF;
  IF in_group IS NOT NULL AND event IS DISTINCT FROM onceward.head_of_group(for_consumer, in_group) THEN RETURN false; END IF;

  IF current_setting('transaction_isolation') = 'read committed' THEN
    PERFORM FROM onceward.open_jobs WHERE id = job;
    IF FOUND THEN RETURN false; END IF;
  ELSE
    -- The snapshot is older than the lock, and only an insert meets a row that was committed between the two.
    INSERT INTO onceward.open_jobs (id, consumer, state) VALUES (job, for_consumer, 'waiting')
    ON CONFLICT DO NOTHING RETURNING ctid INTO inserted;
    IF NOT FOUND THEN RETURN false; END IF;
    DELETE FROM onceward.open_jobs WHERE ctid = inserted;
  END IF;

  IF owed.keyed_job_id = job AND content IS NULL THEN RETURN true; END IF;
  RETURN coalesce(onceward.settle_key(for_consumer, event, of_type, content, job, exact_key) = exact_key, false);
END $$;

CREATE OR REPLACE FUNCTION onceward.message_of(body text, event uuid) RETURNS text
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN coalesce(message_of.body, (SELECT onceward.body_of(own) FROM onceward.events own WHERE event_id = event));
END $$;

CREATE OR REPLACE FUNCTION onceward.move_group_on(for_consumer text, in_group text) RETURNS uuid
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  head uuid;
  follower uuid;
BEGIN
  PERFORM onceward.lock_group(for_consumer, in_group);
  head := onceward.head_of_group(for_consumer, in_group);
  IF head IS NULL THEN RETURN NULL; END IF;
  WITH woken AS (
    UPDATE onceward.deliveries SET state = 'time', due_at = now()
    WHERE event_id = head AND consumer = for_consumer AND state = 'turn' RETURNING parked_id)
  SELECT parked_id INTO follower FROM woken;
  RETURN follower;
END $$;

CREATE OR REPLACE FUNCTION onceward.note_outcome(job uuid, words jsonb, replaces boolean) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(uuid_hash_extended(job, 0));
  UPDATE onceward.open_jobs SET outcome = words WHERE id = job AND key IS NOT NULL AND (replaces OR outcome IS NULL);
  IF FOUND THEN RETURN; END IF;
  UPDATE onceward.finished_jobs SET details = coalesce(details, '{}') || jsonb_build_object('outcome', words)
  WHERE id = job AND key IS NOT NULL AND (replaces OR details -> 'outcome' IS NULL);
END $$;

CREATE OR REPLACE FUNCTION onceward.park_messages(messages json, only_new boolean) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  message json;
  given onceward.deliveries;
  held_in bigint;
  parked integer := 0;
BEGIN
  FOR message IN SELECT json_array_elements(messages) LOOP
    given := json_populate_record(NULL::onceward.deliveries, message);
    given.attributes := message ->> 'attributes';
    CONTINUE WHEN only_new AND (
      SELECT count(parked_id) FROM onceward.deliveries WHERE event_id = given.event_id AND consumer = given.consumer) > 0;

    SELECT copy INTO held_in FROM onceward.deliveries
    WHERE event_id = given.event_id AND consumer = given.consumer AND CASE
      WHEN parked_id = given.parked_id THEN true
      WHEN job_id = given.job_id AND state <> 'closed' THEN onceward.message_of(body, event_id) = given.body END
    ORDER BY parked_id IS DISTINCT FROM given.parked_id, copy LIMIT 1 FOR NO KEY UPDATE;
    IF NOT FOUND THEN
      PERFORM onceward.add_delivery(given.consumer, given.event_id, given.group_id);
      held_in := onceward.store_message(given);
    END IF;

    UPDATE onceward.deliveries
    SET state = given.state, due_at = clock_timestamp() + make_interval(secs => (message ->> 'seconds')::float8),
      -- A copy that nobody has read takes no message from its job.
      job_id = CASE WHEN given.job_id = given.parked_id THEN job_id ELSE given.job_id END,
      keyed_job_id = coalesce(keyed_job_id, given.keyed_job_id),
      parked_id = coalesce(parked_id, CASE
        WHEN EXISTS (SELECT FROM onceward.deliveries WHERE parked_id = given.parked_id) THEN gen_random_uuid()
        ELSE given.parked_id END),
      parked_at = coalesce(parked_at, now()), wake_id = NULL, wakes = 0, lost_wakes = 0,
      needs_type = given.needs_type, needs_version = given.needs_version, tenant = coalesce(given.tenant, tenant),
      -- One that was called too soon keeps its place in line.
      in_line_at = CASE WHEN given.state = 'tenant' THEN coalesce(in_line_at, clock_timestamp()) END,
      redriven_at = CASE WHEN letter_id IS NOT NULL THEN coalesce(redriven_at, now()) END
    WHERE event_id = given.event_id AND consumer = given.consumer AND copy = held_in;
    parked := parked + 1;
  END LOOP;
  RETURN parked;
END $$;

CREATE OR REPLACE FUNCTION onceward.refuse_other_apps() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM onceward.admit_publisher(app)
  FROM (SELECT DISTINCT substring(left(body, 200) FROM '"source":"/([^"]+)"') AS app FROM added) apps;
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION onceward.resolve_job(
  job uuid, new_state text, held_fence integer, OUT finished onceward.finished_jobs)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(uuid_hash_extended(job, 0));
  WITH ended AS (
    DELETE FROM onceward.open_jobs WHERE id = job AND (held_fence IS NULL OR (fence = held_fence AND state = 'running'))
    RETURNING *)
  INSERT INTO onceward.finished_jobs (id, event_id, consumer, key, group_id, tenant, details)
  SELECT id, event_id, consumer, key, group_id, tenant, nullif(jsonb_strip_nulls(jsonb_build_object(
    'state', nullif(new_state, 'done'), 'attempts', nullif(attempts, 0), 'fence', nullif(fence, 1),
    'unknownAt', CASE WHEN new_state <> 'done' THEN unknown_at END, 'endedBy', ended_by,
    'neverRetry', nullif(never_retry, false), 'reason', reason, 'cause', cause, 'outcome', outcome, 'successor', successor,
    'createdAt', CASE WHEN created_at < now() - interval '1 second' OR fence <> 1 THEN created_at END)), '{}')
  FROM ended
  -- Under an older snapshot, this clause turns a job that has finished since into a serialization failure.
  ON CONFLICT DO NOTHING RETURNING * INTO finished;
  IF FOUND THEN RETURN; END IF;
  IF held_fence IS NOT NULL THEN
    RAISE 'The lease on this job has passed to another worker.' USING ERRCODE = 'OW001';
  END IF;
  SELECT * INTO STRICT finished FROM onceward.finished_jobs WHERE id = job;
END $$;

CREATE OR REPLACE FUNCTION onceward.restore_session(role_name text, durability text, settings json)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  IF settings IS NOT NULL THEN
    PERFORM set_config(key, value, false) FROM json_each_text(settings) WHERE current_setting(key, true) IS NOT NULL;
  END IF;
  RETURN set_config('role', role_name, false) || set_config('synchronous_commit', durability, true);
END $$;

CREATE OR REPLACE FUNCTION onceward.running_jobs(for_consumer text, for_tenant text) RETURNS uuid[]
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN ARRAY(
    SELECT id FROM onceward.open_jobs job
    WHERE consumer || ' ' || tenant = for_consumer || ' ' || for_tenant AND num_nulls(tenant, step) = 0
      AND clock_timestamp() < coalesce(
        (SELECT until FROM onceward.heartbeats WHERE job_id = job.id AND fence = job.fence), job.until));
END $$;

CREATE OR REPLACE FUNCTION onceward.settle_key(
  for_consumer text, event uuid, of_type text, content uuid, job uuid, derived text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  any_content CONSTANT uuid := '00000000-0000-0000-0000-000000000000';
  keyed uuid;
  is_owed boolean;
  is_own boolean;
  stored text;
BEGIN
  IF NOT pg_try_advisory_xact_lock(uuid_hash_extended(job, 0)) THEN RETURN NULL; END IF;
  SELECT keyed_job_id INTO keyed FROM onceward.deliveries WHERE event_id = event AND consumer = for_consumer AND copy = 0;
  is_owed := FOUND;
  IF keyed = job AND content IS NULL THEN RETURN derived; END IF;

  -- Another producer may reply under the ID of our event, with a type of its own.
  SELECT keys ->> for_consumer INTO stored FROM onceward.events WHERE event_id = event AND type = of_type;
  is_own := FOUND OR content IS NULL;
  IF is_own THEN content := any_content; END IF;
  -- A person's correction outranks what `publish` stored.
  IF is_own OR is_owed THEN
    stored := coalesce(
      (SELECT key FROM onceward.event_keys WHERE event_id = event AND consumer = for_consumer AND content_id = any_content),
      stored);
  END IF;
  IF stored IS NULL THEN
    INSERT INTO onceward.event_keys (event_id, consumer, content_id, job_id, key)
    VALUES (event, for_consumer, content, job, derived) ON CONFLICT DO NOTHING RETURNING key INTO stored;
  END IF;
  IF stored IS NULL THEN
    SELECT key INTO stored FROM onceward.event_keys
    WHERE event_id = event AND consumer = for_consumer AND content_id = content;
  END IF;
  IF is_owed AND keyed IS NULL AND stored = derived THEN
    UPDATE onceward.deliveries SET keyed_job_id = job WHERE event_id = event AND consumer = for_consumer AND copy = 0;
  END IF;
  RETURN stored;
END $$;

CREATE OR REPLACE FUNCTION onceward.start_new_job(
  for_consumer text, job uuid, job_key text, event uuid, in_group text, of_type text, content uuid, exact_key text,
  keeps_keys boolean)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  is_locked CONSTANT boolean := onceward.lock_as_usual(job, in_group, content);
  letter text := 'c';
  ended integer;
BEGIN
  INSERT INTO onceward.finished_jobs (id, consumer, key, event_id)
  SELECT id, for_consumer, job_key, event FROM onceward.usual_job(for_consumer, job, event, is_locked) id
  ON CONFLICT DO NOTHING;
  IF FOUND THEN
    ended := onceward.end_first_deliveries(for_consumer, ARRAY[event]);
    RETURN letter;
  END IF;

  IF NOT onceward.may_start_new(for_consumer, job, event, in_group, of_type, content, exact_key) THEN RETURN '-'; END IF;
  IF in_group IS NOT NULL THEN
    -- Nobody else can see this job yet. Whoever would take its place from it must wait for its commit.
    PERFORM FROM onceward.deliveries WHERE event_id = event AND consumer = for_consumer AND copy = 0 FOR KEY SHARE;
    IF NOT FOUND THEN RETURN '-'; END IF;
  END IF;
  INSERT INTO onceward.finished_jobs (id, consumer, key, group_id, event_id)
  VALUES (job, for_consumer, job_key, in_group, event) ON CONFLICT DO NOTHING;
  IF NOT FOUND THEN
    IF in_group IS NOT NULL OR NOT keeps_keys OR (SELECT state FROM onceward.jobs WHERE id = job) IS DISTINCT FROM 'done'
    THEN RETURN '-'; END IF;
    letter := 'd';
  END IF;
  -- close_deliveries ends a delivery in a group, since it must wake the next one just before the commit.
  IF in_group IS NULL THEN PERFORM onceward.end_first_deliveries(for_consumer, ARRAY[event]); END IF;
  RETURN letter;
END $$;

CREATE OR REPLACE FUNCTION onceward.start_new_jobs(
  for_consumer text, ids uuid[], keys text[], event_ids uuid[], group_ids text[], types text[], content_ids uuid[],
  exact_keys text[], keeps_keys boolean, message_ids text[], step_seconds float8, heartbeat_seconds float8)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  leased CONSTANT boolean := step_seconds IS NOT NULL;
  locked boolean[];
  may_start boolean[];
  claimed uuid[];
  letters text;
  ended uuid[];
BEGIN
  locked := ARRAY(
    SELECT onceward.lock_as_usual(job, in_group, content) FROM unnest(ids, group_ids, content_ids) AS given(job, in_group, content));
  may_start := ARRAY(
    SELECT CASE WHEN EXISTS (SELECT FROM onceward.usual_job(for_consumer, job, event, is_locked) OFFSET 0) THEN true
      ELSE onceward.may_start_new(for_consumer, job, event, group_ids[place], types[place], content_ids[place], exact_keys[place]) END
    FROM unnest(ids, event_ids, locked) WITH ORDINALITY AS given(job, event, is_locked, place));

  IF leased THEN
    WITH added AS (
      INSERT INTO onceward.open_jobs (id, consumer, key, group_id, event_id, message_id, state, fence, step, until, first_call_at)
      SELECT job, for_consumer, key, in_group, event, message, 'running', 1, 'attempt', now() + make_interval(secs => step_seconds), now()
      FROM unnest(ids, keys, event_ids, message_ids, group_ids, may_start) AS given(job, key, event, message, in_group, is_free)
      WHERE is_free AND NOT EXISTS (SELECT FROM onceward.finished_jobs WHERE id = job OFFSET 0)
      ON CONFLICT DO NOTHING RETURNING id)
    SELECT array_agg(id) INTO claimed FROM added;
  ELSE
    WITH added AS (
      INSERT INTO onceward.finished_jobs (id, consumer, key, event_id)
      SELECT job, for_consumer, key, event FROM unnest(ids, keys, event_ids, may_start) AS given(job, key, event, is_free)
      WHERE is_free
      ON CONFLICT DO NOTHING RETURNING id)
    SELECT array_agg(id) INTO claimed FROM added;
  END IF;

  IF cardinality(claimed) = cardinality(ids) THEN
    letters := repeat('c', cardinality(ids));
    IF NOT leased THEN ended := event_ids; END IF;
  ELSE
    SELECT string_agg(letter, '' ORDER BY place),
      array_agg(event) FILTER (WHERE letter = 'd' OR (letter = 'c' AND NOT leased))
    INTO letters, ended
    FROM (
      SELECT place, event, CASE
        WHEN job = ANY (claimed) THEN 'c'
        WHEN in_group IS NULL AND keeps_keys AND may_start[place]
          AND (SELECT state FROM onceward.jobs WHERE id = job) = 'done' THEN 'd'
        ELSE '-' END AS letter
      FROM unnest(ids, event_ids, group_ids) WITH ORDINALITY AS given(job, event, in_group, place) OFFSET 0) judged;
  END IF;
  IF ended IS NOT NULL THEN PERFORM onceward.end_first_deliveries(for_consumer, ended); END IF;
  IF heartbeat_seconds IS NOT NULL THEN
    INSERT INTO onceward.heartbeats SELECT unnest(claimed), 1, now() + make_interval(secs => heartbeat_seconds)
    ON CONFLICT (job_id) DO UPDATE SET fence = 1, until = excluded.until, checkpoint = NULL;
  END IF;
  RETURN letters;
END $$;

CREATE OR REPLACE FUNCTION onceward.store_message(given onceward.deliveries) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  further bigint;
BEGIN
  UPDATE onceward.deliveries owed
  SET job_id = given.job_id, message_id = given.message_id, attributes = given.attributes, enqueued_at = given.enqueued_at,
    keyed_job_id = coalesce(owed.keyed_job_id, given.keyed_job_id),
    -- Only a delivery that is as old as its event has kept retention from that event all along.
    body = nullif(given.body, (
      SELECT onceward.body_of(own) FROM onceward.events own WHERE own.event_id = owed.event_id AND own.created_at = owed.created_at))
  WHERE event_id = given.event_id AND consumer = given.consumer AND copy = 0 AND state = 'queued';
  IF FOUND THEN RETURN 0; END IF;

  further := nextval('onceward.events_id_seq');
  INSERT INTO onceward.deliveries
    (event_id, consumer, copy, position, group_id, keyed_job_id, job_id, message_id, body, attributes, enqueued_at)
  VALUES (given.event_id, given.consumer, further, further, given.group_id, given.keyed_job_id, given.job_id,
    given.message_id, given.body, given.attributes, given.enqueued_at);
  RETURN further;
END $$;

CREATE OR REPLACE FUNCTION onceward.is_renewed(claim uuid) RETURNS boolean
STABLE LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (SELECT FROM onceward.locks WHERE name = 'claim ' || claim AND expires_at > now());
END $$;

CREATE OR REPLACE FUNCTION onceward.lock_due_of_tenants(
  for_consumer text, most integer, INOUT last_tenant text, OUT places tid[])
LANGUAGE plpgsql AS $$
DECLARE
  may_go_round boolean := last_tenant <> '';
  first_due timestamptz;
BEGIN
  places := '{}';
  -- Any number of tenants may have only deliveries that are due later.
  FOR step IN 1..greatest(most, 100) LOOP
    SELECT tenant, due_at INTO last_tenant, first_due FROM onceward.deliveries
    WHERE consumer = for_consumer AND tenant > last_tenant AND due_at IS NOT NULL
    ORDER BY tenant, due_at LIMIT 1;
    IF NOT FOUND THEN
      last_tenant := '';
      EXIT WHEN NOT may_go_round;
      may_go_round := false;
    ELSIF first_due <= now() THEN
      places := places || ARRAY(
        SELECT ctid FROM onceward.deliveries
        -- A range, so that only the tenants' index gives this order.
        WHERE consumer = for_consumer AND tenant >= last_tenant AND tenant <= last_tenant AND due_at <= now()
          AND ctid <> ALL (places) AND (wake_id IS NULL OR NOT onceward.is_renewed(wake_id))
        ORDER BY tenant, due_at, position LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED);
      EXIT WHEN cardinality(places) >= most;
    END IF;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.claim_deliveries(
  for_consumer text, most integer, seconds float8, last_micros bigint, last_position bigint, last_tenant text)
RETURNS TABLE (
  claim uuid, count integer, event uuid, parked uuid, of_type text, in_group text, event_body text, published_ms float8,
  cursor_micros bigint, cursor_position bigint, cursor_tenant text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  last_due timestamptz := 'epoch'::timestamptz + last_micros * interval '1 microsecond';
  places tid[] := '{}';
  due record;
BEGIN
  IF last_tenant IS NOT NULL THEN
    SELECT * INTO last_tenant, places FROM onceward.lock_due_of_tenants(for_consumer, most, last_tenant);
  END IF;
  FOR due IN
    SELECT ctid, due_at, position FROM onceward.deliveries
    WHERE consumer = for_consumer AND (due_at, position) >= (last_due, last_position) AND due_at <= now()
      AND ctid <> ALL (places) AND (wake_id IS NULL OR NOT onceward.is_renewed(wake_id))
    ORDER BY due_at, position LIMIT most - cardinality(places) FOR NO KEY UPDATE SKIP LOCKED
  LOOP
    places := places || due.ctid;
    last_due := due.due_at;
    last_position := due.position;
  END LOOP;
  RETURN QUERY
    WITH claimed AS (
      UPDATE onceward.deliveries
      SET due_at = now() + make_interval(secs => seconds), wake_id = gen_random_uuid(), wakes = coalesce(wakes, 0) + 1
      WHERE ctid = ANY (places) RETURNING wake_id, wakes, event_id, parked_id, position, created_at)
    SELECT wake_id, wakes, claimed.event_id, parked_id, own.type, own.group_id, own.body,
      extract(epoch FROM claimed.created_at)::float8 * 1000,
      (extract(epoch FROM last_due) * 1000000)::bigint, last_position, last_tenant
    FROM claimed LEFT JOIN LATERAL (
      SELECT type, group_id, onceward.body_of(events) AS body FROM onceward.events
      WHERE events.event_id = claimed.event_id AND parked_id IS NULL LIMIT 1) own ON true
    ORDER BY position;
END $$;

CREATE OR REPLACE FUNCTION onceward.await_deliveries(
  consumers text[], look_back_seconds float8, seconds float8, OUT due json, OUT look_ms float8, OUT has_waited boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  deadline CONSTANT timestamptz := clock_timestamp() + make_interval(secs => seconds);
  since CONSTANT timestamptz := coalesce(now() - make_interval(secs => look_back_seconds), '-infinity');
  began timestamptz;
  pause float8;
BEGIN
  -- A server that a switchover left behind may never see another event. The error ends the connection.
  IF current_setting('transaction_read_only')::boolean THEN
    RAISE 'The worker is connected to a read-only server.' USING ERRCODE = 'read_only_sql_transaction';
  END IF;
  has_waited := seconds > 0 AND (
    SELECT bool_or(pg_try_advisory_xact_lock(hashtextextended(name, 1))) FROM unnest(consumers) name);
  LOOP
    began := clock_timestamp();
    SELECT json_object_agg(name, (extract(epoch FROM due_at) * 1000000)::bigint::text) INTO due
    FROM unnest(consumers) name, LATERAL (
      SELECT due_at FROM onceward.deliveries
      WHERE consumer = name AND due_at BETWEEN since AND began AND (wake_id IS NULL OR NOT onceward.is_renewed(wake_id))
      ORDER BY due_at LIMIT 1) oldest;
    look_ms := least(look_ms, extract(epoch FROM clock_timestamp() - began) * 1000);
    -- A look is slow while dead rows wait for vacuum. It takes a twentieth of the time at most.
    pause := greatest(0.01, look_ms * 0.02);
    EXIT WHEN due IS NOT NULL OR NOT has_waited OR clock_timestamp() + make_interval(secs => pause) > deadline;
    PERFORM pg_sleep(pause);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.choose_for_singleton(wanted uuid) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  last record;
BEGIN
  SELECT keyed_job_id, position INTO last FROM onceward.deliveries owed
  WHERE singleton = wanted AND copy = 0 AND keyed_job_id IS NOT NULL AND state NOT IN ('dead', 'newer_worker')
    AND coalesce((SELECT state = 'waiting' AND ended_by IS NULL FROM onceward.jobs WHERE id = owed.keyed_job_id), true)
    -- A duplicate is no later request.
    AND NOT EXISTS (SELECT FROM onceward.deliveries
      WHERE keyed_job_id = owed.keyed_job_id AND singleton = wanted AND copy = 0 AND position < owed.position
        AND state NOT IN ('dead', 'newer_worker') OFFSET 0)
  ORDER BY position DESC LIMIT 1;
  IF NOT FOUND THEN RETURN; END IF;
  -- A job that is ending may hold its row while it waits for the singleton's lock.
  UPDATE onceward.deliveries owed
  SET chosen_job_id = last.keyed_job_id,
    due_at = CASE WHEN state = 'time' AND wake_id IS NULL THEN least(due_at, now()) ELSE due_at END
  WHERE singleton = wanted AND copy = 0
    AND (position <= last.position OR EXISTS (SELECT FROM onceward.deliveries
      WHERE keyed_job_id = owed.keyed_job_id AND singleton = wanted AND copy = 0 AND position <= last.position))
    AND coalesce((SELECT resolved_at IS NULL AND ended_by IS NULL FROM onceward.jobs WHERE id = owed.keyed_job_id), true);
END $$;

CREATE OR REPLACE FUNCTION onceward.is_singleton_busy(wanted uuid, job uuid) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN EXISTS (
    SELECT FROM onceward.open_jobs WHERE singleton = wanted AND id IS DISTINCT FROM job
      AND (step <> 'give_up' OR unknown_at IS NOT NULL OR result IS NOT NULL));
END $$;

CREATE OR REPLACE FUNCTION onceward.job_status(job uuid)
RETURNS TABLE (
  state text, attempts integer, ended_by text, in_doubt boolean, reason text, checkpoint text, kept text, successor text)
STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN QUERY
    SELECT stored.state, stored.attempts, stored.ended_by,
      stored.unknown_at IS NOT NULL OR stored.result IS NOT NULL OR coalesce(stored.step <> 'give_up', false),
      coalesce(note.reason, stored.reason),
      (SELECT beat.checkpoint FROM onceward.heartbeats beat WHERE job_id = job),
      note.detail::text,
      coalesce(
        (SELECT to_json(key)::text FROM onceward.jobs WHERE id = stored.successor),
        (SELECT keys ->> stored.consumer FROM onceward.deliveries JOIN onceward.events USING (event_id)
          WHERE keyed_job_id = stored.successor LIMIT 1))
    FROM onceward.jobs stored
    LEFT JOIN LATERAL (
      SELECT history.reason, detail FROM onceward.history WHERE job_id = job AND kind = 'result' LIMIT 1) note ON true
    -- An erased job's key is the next event's. The cause is ERASED in db/tables/jobs.ts.
    WHERE stored.id = job AND (stored.cause IS DISTINCT FROM 'Its event was erased.' OR NOT EXISTS (
      SELECT FROM onceward.deliveries owed WHERE keyed_job_id = job AND owed.state <> 'closed'))
    UNION ALL (
      SELECT CASE owed.state WHEN 'queued' THEN 'queued' WHEN 'dead' THEN 'invalid' ELSE 'waiting' END, 0, NULL, false,
        (SELECT unread.reason FROM onceward.open_jobs unread WHERE id = owed.job_id), NULL, NULL, NULL
      FROM onceward.deliveries owed WHERE keyed_job_id = job AND owed.state <> 'closed' LIMIT 1)
    LIMIT 1;
END $$;

CREATE OR REPLACE FUNCTION onceward.join_singletons(for_consumer text, requests json)
RETURNS TABLE (job uuid, its_singleton uuid, is_busy boolean, chosen uuid)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  request record;
  owed record;
BEGIN
  FOR request IN
    SELECT r.job, r.event, coalesce(
      (SELECT singleton FROM onceward.deliveries WHERE event_id = r.event AND consumer = for_consumer AND copy = 0),
      r.derived) AS name
    FROM json_to_recordset(requests) AS r(job uuid, event uuid, derived uuid) ORDER BY name
  LOOP
    PERFORM pg_advisory_xact_lock(uuid_hash_extended(request.name, 3));
    CONTINUE WHEN NOT pg_try_advisory_xact_lock(uuid_hash_extended(request.job, 0));
    CONTINUE WHEN EXISTS (SELECT FROM onceward.finished_jobs WHERE id = request.job);
    PERFORM onceward.add_delivery(for_consumer, request.event, NULL);
    UPDATE onceward.deliveries
    SET singleton = request.name, keyed_job_id = coalesce(keyed_job_id, (
      SELECT job_id FROM onceward.event_keys
      WHERE event_id = request.event AND consumer = for_consumer AND job_id = request.job LIMIT 1))
    WHERE event_id = request.event AND consumer = for_consumer AND copy = 0 AND singleton IS NULL;
  END LOOP;

  FOR request IN SELECT * FROM json_to_recordset(requests) AS r(job uuid, event uuid, derived uuid) LOOP
    CONTINUE WHEN NOT pg_try_advisory_xact_lock(uuid_hash_extended(request.job, 0));
    SELECT singleton, keyed_job_id, chosen_job_id INTO owed
    FROM onceward.deliveries WHERE event_id = request.event AND consumer = for_consumer AND copy = 0;
    job := request.job;
    its_singleton := coalesce(owed.singleton, request.derived);
    is_busy := onceward.is_singleton_busy(its_singleton, job);
    chosen := NULL;
    IF owed.keyed_job_id = job THEN
      -- A job that was given up, erased or found unreadable before it ran stands for no other.
      chosen := CASE WHEN coalesce(
        (SELECT state = 'done' OR (resolved_at IS NULL AND ended_by IS NULL) FROM onceward.jobs WHERE id = owed.chosen_job_id),
        EXISTS (SELECT FROM onceward.deliveries WHERE keyed_job_id = owed.chosen_job_id AND state NOT IN ('dead', 'closed')))
        THEN owed.chosen_job_id END;
      IF chosen IS NULL AND NOT onceward.is_singleton_busy(its_singleton, NULL) THEN
        PERFORM onceward.choose_for_singleton(its_singleton);
        SELECT nullif(chosen_job_id, owed.chosen_job_id) INTO chosen
        FROM onceward.deliveries WHERE event_id = request.event AND consumer = for_consumer AND copy = 0;
      END IF;
    END IF;
    RETURN NEXT;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION onceward.lock_jobs_afresh(ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(uuid_hash_extended(job, 0)) FROM (SELECT unnest(ids) AS job ORDER BY 1) sorted;
  IF current_setting('transaction_isolation') = 'read committed' THEN RETURN; END IF;
  BEGIN
    INSERT INTO onceward.open_jobs (id, consumer, state) SELECT unnest(ids), '', 'waiting' ON CONFLICT DO NOTHING;
    INSERT INTO onceward.finished_jobs (id, consumer) SELECT unnest(ids), '' ON CONFLICT DO NOTHING;
    RAISE SQLSTATE 'OW000';
  EXCEPTION WHEN SQLSTATE 'OW000' THEN NULL;
  END;
END $$;

CREATE OR REPLACE FUNCTION onceward.move_singleton_on(freed uuid) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  -- Whoever parks one holds this until commit, so that one of the two sees the other.
  PERFORM pg_advisory_xact_lock(uuid_hash_extended(freed, 3));
  IF onceward.is_singleton_busy(freed, NULL) THEN RETURN; END IF;
  UPDATE onceward.deliveries SET state = 'time', due_at = now(), wake_id = NULL, wakes = 0
  WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM onceward.deliveries WHERE singleton = freed AND state = 'singleton' FOR NO KEY UPDATE SKIP LOCKED));
END $$;

CREATE OR REPLACE FUNCTION onceward.reserve_quota(
  quota text, gap float8, priority integer, higher integer[], for_consumer text, own_gap float8, wanted integer,
  OUT waits_ms json, OUT retry_ms float8)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  shared CONSTANT text := 'quota ' || quota;
  -- The consumer's own limit may run this far ahead, so that it leaves no holes between the quota's slots.
  own_slack CONSTANT interval := interval '20 ms';
  at timestamptz;
  slot timestamptz;
  own_slot timestamptz;
  horizon interval;
  waits float8[] := '{}';
BEGIN
  INSERT INTO onceward.locks AS lock (name) VALUES (shared)
  ON CONFLICT (name) DO UPDATE SET expires_at = lock.expires_at RETURNING expires_at INTO slot;
  at := clock_timestamp();
  slot := greatest(slot, at);
  own_slot := greatest((SELECT next_slot_at FROM onceward.consumers WHERE name = for_consumer AND own_gap > 0), at);
  -- A lower priority books little ahead, and nothing while a higher one is at work.
  horizon := CASE
    WHEN cardinality(higher) = 0 THEN interval '1 day'
    WHEN EXISTS (SELECT FROM onceward.locks
      WHERE name = ANY (ARRAY(SELECT shared || ' ' || unnest(higher))) AND expires_at > at) THEN interval '5 ms'
    ELSE interval '200 ms' END;
  WHILE cardinality(waits) < wanted AND slot <= at + horizon AND own_slot <= slot + own_slack LOOP
    waits := waits || extract(epoch FROM slot - at)::float8 * 1000;
    own_slot := greatest(own_slot, slot) + make_interval(secs => own_gap);
    slot := slot + make_interval(secs => gap);
  END LOOP;
  waits_ms := to_json(waits);
  retry_ms := extract(epoch FROM greatest(slot - horizon, CASE WHEN own_slot > slot + own_slack THEN own_slot - own_slack END, at) - at) * 1000;
  IF cardinality(waits) = 0 THEN RETURN; END IF;

  INSERT INTO onceward.locks (name, expires_at)
  VALUES (shared, slot), (shared || ' ' || priority, slot - make_interval(secs => gap) + interval '30 ms')
  ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at;
  IF own_gap = 0 THEN RETURN; END IF;
  INSERT INTO onceward.consumers (name, next_slot_at) VALUES (for_consumer, own_slot)
  ON CONFLICT (name) DO UPDATE SET next_slot_at = excluded.next_slot_at;
END $$;
