-- See waitingTopics in the relay. It hops through the indexes, so a backlog costs nothing.
CREATE OR REPLACE FUNCTION onceward.waiting_topics() RETURNS SETOF text
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
  RETURN QUERY
    WITH RECURSIVE ungrouped AS (
      (SELECT topic FROM onceward.outbox WHERE group_id IS NULL ORDER BY topic LIMIT 1)
      UNION ALL
      SELECT next.topic FROM ungrouped, LATERAL (
        SELECT topic FROM onceward.outbox WHERE group_id IS NULL AND topic > ungrouped.topic ORDER BY topic LIMIT 1) next),
    grouped AS (
      (SELECT topic FROM onceward.outbox WHERE group_id IS NOT NULL ORDER BY topic LIMIT 1)
      UNION ALL
      SELECT next.topic FROM grouped, LATERAL (
        SELECT topic FROM onceward.outbox WHERE group_id IS NOT NULL AND topic > grouped.topic ORDER BY topic LIMIT 1) next)
    TABLE ungrouped UNION TABLE grouped;
END $$;
