-- `publish` starts nothing that could check the owner, and the owner's relay would send another app's events to its
-- own topics. So this refuses any other app. It returns, by event type, the consumers that the newest supervisor
-- knows, or null unless the transport is Postgres. SECURITY DEFINER spares a publisher another grant.
CREATE OR REPLACE FUNCTION onceward.admit_publisher(publishing text) RETURNS jsonb
STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  owning text;
  known jsonb;
BEGIN
  SELECT app, CASE WHEN transport = 'postgres' THEN coalesce(subscribers, '{}') END INTO owning, known FROM onceward.owner;
  IF publishing <> owning THEN
    RAISE 'This database belongs to the app "%", which would never deliver the events of "%". Give each app a database of its own.',
      owning, publishing USING ERRCODE = 'OW010';
  END IF;
  RETURN known;
END $$;
