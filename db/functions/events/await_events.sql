-- See waitingTopics in the relay. It reads only the newest rows, so a look costs the same however
-- large the outbox is, and however many dead entries wait for vacuum in its indexes.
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
