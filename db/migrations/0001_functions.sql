-- These run for every job. The tables that they read swing between empty and large, so a plan
-- cached while one was empty must not be a sequential scan.

CREATE FUNCTION onceward.lock_group(consumer text, group_id text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(hashtextextended(consumer || ' ' || group_id, 0))
$$;
--> statement-breakpoint

-- See db/claims.ts. It never waits for a lock, so batches (a, b) and (b, a) cannot deadlock.
CREATE FUNCTION onceward.claim_jobs(
  for_consumer text, ids uuid[], keys text[], event_ids uuid[], message_ids text[], group_ids text[],
  lease_seconds float8, calls boolean)
RETURNS TABLE (job uuid, claimed boolean, at float8)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  leased CONSTANT boolean := lease_seconds IS NOT NULL;
BEGIN
  at := extract(epoch FROM now()) * 1000;
  FOR i IN 1..cardinality(ids) LOOP
    job := ids[i];
    CONTINUE WHEN NOT pg_try_advisory_xact_lock(uuid_hash_extended(job, 0));
    IF group_ids[i] IS NOT NULL THEN
      CONTINUE WHEN event_ids[i] IS DISTINCT FROM (
        SELECT event_id FROM onceward.open_events
        WHERE consumer = for_consumer AND group_id = group_ids[i] ORDER BY position LIMIT 1);
    END IF;

    INSERT INTO onceward.jobs
      (id, consumer, key, group_id, event_id, message_id, state, fence, step, until, first_call_at, resolved_at)
    VALUES (
      job, for_consumer, keys[i], group_ids[i], event_ids[i], message_ids[i],
      CASE WHEN leased THEN 'running' ELSE 'done' END, leased::int, CASE WHEN leased THEN 'attempt' END,
      now() + make_interval(secs => lease_seconds), CASE WHEN calls THEN now() END,
      CASE WHEN NOT leased THEN now() END)
    ON CONFLICT DO NOTHING;
    claimed := FOUND;

    IF NOT claimed THEN
      -- A duplicate in a group is left to finish_job, which also wakes the next message.
      CONTINUE WHEN group_ids[i] IS NOT NULL
        OR NOT EXISTS (SELECT FROM onceward.jobs WHERE id = job AND resolved_at IS NOT NULL);
    END IF;
    IF NOT (claimed AND leased) THEN
      DELETE FROM onceward.open_events WHERE event_id = event_ids[i] AND consumer = for_consumer;
    END IF;
    RETURN NEXT;
  END LOOP;
END $$;
--> statement-breakpoint

-- See finishJob in db/jobs.ts. With a fence, it raises OW001 unless that lease is still the job's.
CREATE FUNCTION onceward.finish_job(job uuid, new_state text, held_fence integer, this_event uuid) RETURNS uuid
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  finished record;
  events uuid[];
  groups text[];
  one_group text;
  next_message uuid;
BEGIN
  PERFORM pg_advisory_xact_lock(uuid_hash_extended(job, 0));
  UPDATE onceward.jobs
  SET state = new_state, resolved_at = now(), updated_at = now(), step = NULL, until = NULL, result = NULL,
    crashed_step = NULL, unknown_at = CASE WHEN new_state <> 'done' THEN unknown_at END
  WHERE id = job AND state NOT IN ('done', 'discarded', 'skipped')
    AND (held_fence IS NULL OR (fence = held_fence AND state = 'running'))
  RETURNING consumer, state, event_id INTO finished;
  IF NOT FOUND THEN
    IF held_fence IS NOT NULL THEN
      RAISE 'The lease on this job has passed to another worker.' USING ERRCODE = 'OW001';
    END IF;
    SELECT consumer, state, event_id INTO STRICT finished FROM onceward.jobs WHERE id = job;
  END IF;

  WITH unparked AS (DELETE FROM onceward.parked WHERE job_id = job RETURNING event_id),
  resolved AS (
    UPDATE onceward.dead_letters SET resolved_at = now(), resolution = finished.state
    WHERE job_id = job AND resolution IS NULL RETURNING event_id),
  closed AS (
    DELETE FROM onceward.open_events
    WHERE event_id = ANY (ARRAY[finished.event_id, this_event] || ARRAY(TABLE unparked) || ARRAY(TABLE resolved))
      AND consumer = finished.consumer
    RETURNING event_id, group_id)
  SELECT array_agg(event_id), array_agg(group_id ORDER BY group_id) INTO events, groups
  FROM closed WHERE group_id IS NOT NULL;
  IF groups IS NULL THEN RETURN NULL; END IF;

  FOREACH one_group IN ARRAY groups LOOP
    PERFORM onceward.lock_group(finished.consumer, one_group);
    events := events || (
      SELECT event_id FROM onceward.open_events
      WHERE consumer = finished.consumer AND group_id = one_group ORDER BY position LIMIT 1);
  END LOOP;
  -- The closed events are woken too, in case a producer gave two different bodies one ID.
  WITH woken AS (
    UPDATE onceward.parked SET waits_for = 'time', due_at = now()
    WHERE consumer = finished.consumer AND event_id = ANY (events) AND waits_for = 'turn' RETURNING id)
  SELECT id INTO next_message FROM woken;
  RETURN next_message;
END $$;
