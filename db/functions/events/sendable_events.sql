-- See sendableEvents in the relay. It is a function so that its plan is kept, since planning it costs more than a
-- round's events do. A backlog arrives after the plan was made, so each lookup names its index by its order.
CREATE OR REPLACE FUNCTION onceward.sendable_events(
  of_topic text, after_group text, from_id bigint, known_topics text[], known_types text[], most integer, most_bytes bigint)
RETURNS TABLE (
  id bigint, event_id uuid, type text, topic text, group_id text, tenant text, body text, refusals integer,
  created_at timestamptz)
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
    -- From group to group through the index, so that a deep group costs no more than any other.
    WITH RECURSIVE firsts AS (
      SELECT NULL::bigint AS id, after_group AS group_id, NULL::timestamptz AS retry_at
      UNION ALL
      SELECT next.id, next.group_id, next.retry_at FROM firsts, LATERAL (
        SELECT id, topic, group_id, retry_at FROM onceward.outbox
        WHERE group_id IS NOT NULL AND (topic, group_id) > (of_topic, firsts.group_id)
        ORDER BY topic, group_id, id LIMIT 1) next
      WHERE next.topic = of_topic)
    SELECT id, event_id, type, topic, group_id, tenant, body, refusals, created_at FROM (
      SELECT *, sum(octet_length(body)) OVER (
        PARTITION BY group_id IS NULL, group_id IS NULL AND retry_at IS NULL ORDER BY group_id, id) AS bytes
      FROM onceward.outbox unsent, LATERAL (
        SELECT event_id, onceward.body_of(own) AS body, created_at FROM onceward.events own
        WHERE id = unsent.id LIMIT 1) event
      WHERE id = ANY (
        ARRAY(
          SELECT id FROM onceward.outbox WHERE group_id IS NULL AND topic = of_topic AND retry_at IS NULL AND id >= from_id
          ORDER BY retry_at, id LIMIT most)
        || ARRAY(
          SELECT id FROM onceward.outbox WHERE group_id IS NULL AND topic = of_topic AND retry_at <= now()
          ORDER BY retry_at, id LIMIT most)
        || ARRAY(
          SELECT id FROM firsts
          WHERE id IS NOT NULL AND (retry_at IS NULL OR retry_at <= now()) AND id = (
            -- With `group_id =`, the planner may walk the primary key from the oldest event.
            SELECT id FROM onceward.outbox
            WHERE group_id >= firsts.group_id AND (topic = of_topic OR topic = ANY (known_topics) OR type = ANY (known_types))
            ORDER BY group_id, id LIMIT 1)
          LIMIT most))) chosen
    WHERE bytes <= most_bytes ORDER BY group_id NULLS FIRST, id;
END $$;
