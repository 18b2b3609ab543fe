-- For usual_job: whether the worker has read one of the app's own events in no group, and has got its job's lock.
CREATE OR REPLACE FUNCTION onceward.lock_as_usual(job uuid, in_group text, content uuid) RETURNS boolean LANGUAGE sql AS $$
  SELECT CASE WHEN in_group IS NULL AND content IS NULL AND current_setting('transaction_isolation') = 'read committed'
    THEN pg_try_advisory_xact_lock(uuid_hash_extended(job, 0)) ELSE false END
$$;
