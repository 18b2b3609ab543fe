-- Gives a connection back as a job found it, whatever the app's functions set for the whole session, and
-- makes the job's commit as durable as it would have been.
-- It is a function because RDS Proxy pins a connection on a bare SET or set_config.
CREATE OR REPLACE FUNCTION onceward.restore_session(role_name text, durability text, settings json)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  IF settings IS NOT NULL THEN
    PERFORM set_config(key, value, false) FROM json_each_text(settings) WHERE current_setting(key, true) IS NOT NULL;
  END IF;
  RETURN set_config('role', role_name, false) || set_config('synchronous_commit', durability, true);
END $$;
