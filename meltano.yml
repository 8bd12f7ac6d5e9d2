# A Meltano project for this checkout, with every setting of the tap. scripts/demo runs it.
project_id: tap-mongodb
send_anonymous_usage_stats: false
default_environment: dev
environments:
- name: dev
plugins:
  extractors:
  - name: tap-mongodb
    namespace: tap_mongodb
    # Found on PATH. To have Meltano install it, add a pip_url: a wheel, or `git+` and this repository's URL.
    executable: tap-mongodb
    # BEGIN generated from src/config/settings.rs
    capabilities:
    - about
    - activate-version
    - batch
    - catalog
    - discover
    - log-based
    - schema-flattening
    - state
    - stream-maps
    - structured-logging
    - test
    settings_group_validation:
    - [mongodb_connection_string, database]
    - [mongodb_connection_string, include_filter]
    - [documentdb_credential_json_string, database]
    - [documentdb_credential_json_string, include_filter]
    settings:
    - name: mongodb_connection_string
      label: MongoDB Connection String
      kind: string
      description: "A `mongodb://` or `mongodb+srv://` connection string. Required, unless `documentdb_credential_json_string` is set."
      sensitive: true
    - name: username
      label: Username
      kind: string
      description: "The user to log in as, not URL-escaped. Beats the one in the connection string."
    - name: password
      label: Password
      kind: string
      description: "That user's password, not URL-escaped. Beats the one in the connection string."
      sensitive: true
    - name: documentdb_credential_json_string
      label: DocumentDB Credential JSON String
      kind: string
      description: "A DocumentDB secret from AWS Secrets Manager: JSON with `username`, `password`, `host` and `port`. Used in place of `mongodb_connection_string`."
      sensitive: true
    - name: documentdb_credential_json_extra_options
      label: DocumentDB Credential JSON Extra Options
      kind: object
      description: "More connection string options, as JSON, such as `{\"tls\": \"true\", \"tlsCAFile\": \"global-bundle.pem\"}`."
    - name: tls_ca
      label: TLS CA
      kind: string
      description: "The certificate authorities to trust: a path, an object-store URL, PEM text, or base64 of PEM text."
    - name: tls_client_cert
      label: TLS Client Cert
      kind: string
      description: "The client's certificate and private key together, in any form that `tls_ca` takes."
      sensitive: true
    - name: tls_client_key_password
      label: TLS Client Key Password
      kind: string
      description: "The password of the private key in `tls_client_cert`."
      sensitive: true
    - name: tls_skip_hostname_verification
      label: TLS Skip Hostname Verification
      kind: boolean
      description: "Accept a server certificate issued for another host name, as through a tunnel. The chain is still verified."
      value: false
    - name: read_timeout_seconds
      label: Read Timeout Seconds
      kind: integer
      description: "How long to wait for one reply from the server before trying again."
      value: 300
    - name: max_retries
      label: Max Retries
      kind: integer
      description: "How many times in a row to retry a read that makes no progress."
      value: 8
    - name: database
      label: Database
      kind: string
      description: "The database to read. Required, unless `include_filter` is set."
    - name: filter_collections
      label: Filter Collections
      kind: array
      description: "Read only these collections. Each item is a regular expression that must match a whole name, in any letter case."
    - name: include_filter
      label: Include Filter
      kind: string
      description: "The databases and collections to read, as `{\"database regex\": [\"collection regex\"]}`. An empty list means every collection."
    - name: exclude_filter
      label: Exclude Filter
      kind: string
      description: "The databases and collections never to query, in the form of `include_filter`, which it beats."
    - name: streams
      label: Streams
      kind: array
      description: "Filters, projections and pipelines that run on the server, one entry for each stream."
    - name: prefix
      label: Prefix
      kind: string
      description: "Text to put before each stream's name, joined with `_`."
    - name: start_date
      label: Start Date
      kind: date_iso8601
      description: "Where an INCREMENTAL stream without a bookmark starts, in any ISO 8601 spelling. No zone means UTC."
    - name: incremental_lookback_seconds
      label: Incremental Lookback Seconds
      kind: integer
      description: "How far behind a time bookmark a late document may land and still be delivered by the next INCREMENTAL run."
      value: 300
    - name: emit_activate_version_messages
      label: Emit Activate Version Messages
      kind: boolean
      description: "Send ACTIVATE_VERSION after a complete FULL_TABLE read or resnapshot, so that the target can retire the rows that are gone."
      value: false
    - name: initial_snapshot
      label: Initial Snapshot
      kind: boolean
      description: "Send every document first when a LOG_BASED stream has no bookmark."
      value: true
    - name: on_lost_history
      label: On Lost History
      kind: options
      description: "What a LOG_BASED stream does when the server no longer has its changes, or its collection was dropped or renamed: `fail` stops it, `resnapshot` loads it again."
      value: "fail"
      options:
      - {label: Fail, value: fail}
      - {label: Resnapshot, value: resnapshot}
    - name: change_stream_images
      label: Change Stream Images
      kind: options
      description: "The document that an update carries. `lookup`: as it is now. `post`: as that change left it. `pre_and_post`: also as it was before, in `document_before`. The last two need `changeStreamPreAndPostImages` on the collection."
      value: "lookup"
      options:
      - {label: Lookup, value: lookup}
      - {label: Post, value: post}
      - {label: Pre And Post, value: pre_and_post}
    - name: operation_types
      label: Operation Types
      kind: array
      description: "The change events that become records."
      value: ["create","delete","insert","replace","update"]
    - name: change_stream_pipeline
      label: Change Stream Pipeline
      kind: array
      description: "Aggregation stages, in Extended JSON, that the server runs on change events."
    - name: change_stream_follow
      label: Change Stream Follow
      kind: boolean
      description: "Keep streaming changes until a signal arrives, then exit 0."
      value: false
    - name: change_stream_idle_seconds
      label: Change Stream Idle Seconds
      kind: integer
      description: "On a server that reports no stream position, such as DocumentDB, end the run after this long without a change."
      value: 10
    - name: allow_modify_change_streams
      label: Allow Modify Change Streams
      kind: boolean
      description: "Let the tap enable change streams on a DocumentDB collection. This needs the `modifyChangeStreams` privilege, and AWS charges for the change log."
      value: false
    - name: document_layout
      label: Document Layout
      kind: options
      description: "`object`: each document in one `document` property. `columns`: a column for each top-level field. `flat`: a column for each field that you declare in the catalog."
      value: "object"
      options:
      - {label: Object, value: object}
      - {label: Flat, value: flat}
      - {label: Columns, value: columns}
    - name: value_format
      label: Value Format
      kind: options
      description: "`portable`: plain JSON values. `extended`: `document` as canonical Extended JSON, which loses no type."
      value: "portable"
      options:
      - {label: Portable, value: portable}
      - {label: Extended, value: extended}
    - name: datetime_format
      label: Datetime Format
      kind: options
      description: "`rfc3339`: dates end in `+00:00`. `naive`: dates are UTC with no offset, which target-duckdb needs."
      value: "rfc3339"
      options:
      - {label: RFC3339, value: rfc3339}
      - {label: Naive, value: naive}
    - name: datetime_conversion
      label: Datetime Conversion
      kind: options
      description: "For a date outside the years 1 to 9999: `datetime` fails the stream, `datetime_clamp` writes the nearest date in range, and `datetime_auto` writes epoch milliseconds. `datetime_ms` writes every document date as epoch milliseconds."
      value: "datetime"
      options:
      - {label: Datetime, value: datetime}
      - {label: Datetime Clamp, value: datetime_clamp}
      - {label: Datetime Auto, value: datetime_auto}
      - {label: Datetime MS, value: datetime_ms}
    - name: sanitize_text
      label: Sanitize Text
      kind: boolean
      description: "Replace invalid UTF-8 and NUL characters with U+FFFD, at any depth."
      value: false
    - name: add_record_metadata
      label: Add Record Metadata
      kind: boolean
      description: "Add `_sdc_extracted_at` and `_sdc_batched_at` to records."
      value: false
    - name: sample_size
      label: Sample Size
      kind: integer
      description: "How many documents of each collection discovery samples. 0 reads them all."
      value: 1000
    - name: max_schema_depth
      label: Max Schema Depth
      kind: integer
      description: "How many levels of a document the catalog describes. Deeper data is still synced."
      value: 3
    - name: stream_maps
      label: Stream Maps
      kind: object
      description: "Rename, drop, filter and compute streams and properties, as in the Meltano SDK."
    - name: stream_map_config
      label: Stream Map Config
      kind: object
      description: "Values that stream map expressions read as `config`."
    - name: faker_config.seed
      label: Faker Config Seed
      kind: string
      description: "Makes fake values repeat from run to run."
    - name: faker_config.locale
      label: Faker Config Locale
      kind: array
      description: "The locales of fake values, such as `en_US`."
    - name: flattening_enabled
      label: Flattening Enabled
      kind: boolean
      description: "Turn nested properties into columns. Needs `flattening_max_depth`."
      value: false
    - name: flattening_max_depth
      label: Flattening Max Depth
      kind: integer
      description: "How many levels to flatten."
    - name: flattening_max_key_length
      label: Flattening Max Key Length
      kind: integer
      description: "Shorten a flattened name once it has this many characters."
      value: 255
    - name: flattening_separator
      label: Flattening Separator
      kind: string
      description: "The text between the parts of a flattened name."
      value: "__"
    - name: batch_config.encoding.format
      label: Batch Config Encoding Format
      kind: options
      description: "The file format. Setting it turns batch files on."
      options:
      - {label: Arrow, value: arrow}
      - {label: Parquet, value: parquet}
      - {label: JSONL, value: jsonl}
    - name: batch_config.encoding.compression
      label: Batch Config Encoding Compression
      kind: options
      description: "How each file is compressed."
      options:
      - {label: None, value: none}
      - {label: Gzip, value: gzip}
      - {label: Zstd, value: zstd}
      - {label: LZ4, value: lz4}
      - {label: Snappy, value: snappy}
    - name: batch_config.storage.root
      label: Batch Config Storage Root
      kind: string
      description: "A folder, or a `file://`, `s3://`, `gs://` or `az://` URL. By default, a folder in the temporary directory."
    - name: batch_config.storage.prefix
      label: Batch Config Storage Prefix
      kind: string
      description: "Text to put before each file's name."
    - name: batch_config.batch_size
      label: Batch Config Batch Size
      kind: integer
      description: "The most rows in one file. By default 100,000, and fewer when rows are large."
    - name: scan_order
      label: Scan Order
      kind: options
      description: "`id`: scan in `_id` order, which can resume. `natural`: scan in storage order, which costs the server less, but starts again when interrupted."
      value: "id"
      options:
      - {label: ID, value: id}
      - {label: Natural, value: natural}
    - name: max_parallel_reads
      label: Max Parallel Reads
      kind: integer
      description: "How many cursors are open at once, across all streams."
      value: 4
    - name: encode_threads
      label: Encode Threads
      kind: integer
      description: "How many threads turn BSON into output. By default, one for each core, up to 8."
    # END generated
  loaders:
  - name: target-jsonl
    namespace: target_jsonl
    executable: target-jsonl
    config:
      destination_path: output
      do_timestamp_file: false
