-- With `step_seconds` it gives each job its first lease. Without, no job may be in a group.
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
