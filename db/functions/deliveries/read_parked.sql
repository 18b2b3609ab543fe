-- It is a function so that its plan is kept: a group that catches up reads one of these for each job.
CREATE OR REPLACE FUNCTION onceward.read_parked(for_consumer text, ids uuid[]) RETURNS SETOF onceward.deliveries
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN QUERY SELECT * FROM onceward.deliveries WHERE parked_id = ANY (ids) AND consumer = for_consumer;
END $$;
