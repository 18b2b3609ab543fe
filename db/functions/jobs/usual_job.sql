-- A row if may_start_new would agree, for the usual reasons: the job has not begun, and `publish` stored its key with a
-- delivery that is queued in no group. The planner inlines it, so it costs no statement of its own. The caller must
-- have `is_locked` from lock_as_usual, in an earlier statement.
CREATE OR REPLACE FUNCTION onceward.usual_job(for_consumer text, job uuid, event uuid, is_locked boolean) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $$
  SELECT job FROM onceward.deliveries
  WHERE is_locked AND event_id = event AND consumer = for_consumer AND copy = 0
    AND (state, keyed_job_id, group_id) IS NOT DISTINCT FROM ('queued', job, NULL)
    AND NOT EXISTS (SELECT FROM onceward.open_jobs WHERE id = job OFFSET 0)
$$;
