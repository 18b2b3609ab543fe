-- For timers, batches and schedules. Their event is a whole body, in which the source comes before the data.
CREATE OR REPLACE FUNCTION onceward.refuse_other_apps() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM onceward.admit_publisher(app)
  FROM (SELECT DISTINCT substring(left(body, 200) FROM '"source":"/([^"]+)"') AS app FROM added) apps;
  RETURN NULL;
END $$;
