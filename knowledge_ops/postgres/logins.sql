-- The master owns these, so that the rotator can change our logins and nothing else.
CREATE SCHEMA IF NOT EXISTS knowledge_ops_logins;
GRANT USAGE ON SCHEMA knowledge_ops_logins TO {0};

CREATE OR REPLACE FUNCTION knowledge_ops_logins.switch(login text, verifier text, version text, disconnect boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(session_user, {rotator}, 'USAGE') OR login <> ALL ({logins}::text[]) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only the rotator may switch, and only its own logins';
    END IF;
    EXECUTE format('ALTER ROLE %I %s PASSWORD %L', login, CASE WHEN verifier IS NULL THEN 'NOLOGIN' ELSE 'LOGIN' END, verifier);
    EXECUTE format('COMMENT ON ROLE %I IS %L', login, version);
    PERFORM pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE disconnect AND usename = login AND pid <> pg_backend_pid();
END $$;
