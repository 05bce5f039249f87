# Your access to the project {project}, for the `knowledge` CLI.
# This file holds your API key: keep it private, and out of version control.
#
#   Key      {kid} ({label}), with {scopes}
#   Expires  {expires_at}. Ask your host for a new file before then.
#
# Load it in each shell (sh, bash or zsh) with:  . ./THIS_FILE

# NOTES. {about_notes}
#
# The CLI shows only the status of a failure:
#   401  The key has expired or was revoked.
#   403  The project is paused, your plan's notes or space are used up, or the key may only read.
#        The CLI then advises rotating the key. That does not help: the key is valid.
#   409  The note has changed since you read it, or it is a guarded item.
#   413  The note is too large.
#   429  There were too many requests. Wait a minute.
# {api_url}/v1/registry lists your limits, if you send the key in the header x-api-key.
{notes_exports}

# PAGES, in S3. The CLI cannot use notes and pages at once, so pages have a command of their own:
#
#   knowledge_pages_setup       # once, in your project's folder. It sets `storage` in .hasna/knowledge/config.json
#   knowledge_pages wiki init
#
# You need no AWS account. Your own AWS settings are left alone.
knowledge_pages() (
    unset {notes_variables}
    unset AWS_PROFILE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_WEB_IDENTITY_TOKEN_FILE
    unset AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE
    export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true
    export AWS_ENDPOINT_URL_S3="$knowledge_s3_url"
{pages_exports}
    knowledge "$@" --scope project
)

knowledge_pages_setup() {{
    [ -f .hasna/knowledge/config.json ] || knowledge_pages setup --mode local || return
    KNOWLEDGE_STORAGE_JSON="$knowledge_storage" bun -e '
        const file = Bun.file(".hasna/knowledge/config.json");
        const storage = JSON.parse(process.env.KNOWLEDGE_STORAGE_JSON);
        await Bun.write(file, JSON.stringify({{ ...(await file.json()), storage }}, null, 2));
    '
}}

# `knowledge sync` silently drops each record whose address contains ".hasna/", and your pages are in
#   s3://{bucket}/{prefix}/
# So the start of that path goes in the endpoint, where the CLI does not see it. The objects are the same.
knowledge_s3_url={short_url}
knowledge_storage={short_storage}
if [ -n "${{AWS_ENDPOINT_URL:-}}" ]; then
    # That works only with AWS's own endpoint. With this one, do not use `sync`.
    knowledge_s3_url=$AWS_ENDPOINT_URL
    knowledge_storage={storage}
fi
