-- See fast-paths.ts for this function and start_new_jobs. Neither waits for a job's lock, so batches (a, b)
-- and (b, a) cannot deadlock. They answer with a letter a job: c if it is claimed, d if it is a
-- duplicate, and - if the machine must decide.
--
-- Only the plainest duplicate ends here. One in a group must also wake the next message, one of a key
-- that expires must renew it, and one of a job that was given up counts in its batch.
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
