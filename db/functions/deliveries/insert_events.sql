-- See services/deliveries/new-events.ts. It adds the events in order, and gives each its deliveries. Their groups must be
-- locked. It is a function so that its plan is kept, also behind a pooler. It takes and gives text, which every
-- driver can send and read, since a cast in the caller's statement would be planned for each call.
--
-- `owed` has, by event ID, each consumer's `job`, `singleton` and `ordered`. On the Postgres transport workers can
-- claim the deliveries from the commit, and consumers that the publisher does not know get one too.
-- It reads no row of `events`, or SERIALIZABLE publishers would fail each other: they all write to its index's last page.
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
