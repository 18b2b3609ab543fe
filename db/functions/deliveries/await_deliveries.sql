-- See services/transport/postgres/lookout.ts. It waits up to `seconds` for a delivery that can be claimed, unless other
-- sessions wait for all these consumers. `due` has the first one's due time for each, in microseconds since 1970.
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
