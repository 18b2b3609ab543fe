-- Whether a worker may go by the job and group that it derived from an event, without asking the machine. It
-- locks the job if it can. It runs under its caller's planner settings. usual_job is its commonest case.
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
