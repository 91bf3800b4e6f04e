create schema if not exists {asn};

create table if not exists {asn}.ibmqrep_capparms (
    format_version bigint not null,
    origin bigint primary key,
    restartq text not null,
    adminq text not null,
    run bigint not null,
    state text not null,
    state_info text not null default '',
    state_time timestamptz not null default now()
);

create table if not exists {asn}.ibmqrep_sendqueues (
    sendq text primary key,
    pubqmapname text not null unique,
    recvq text not null,
    apply_server text not null,
    apply_schema text not null,
    heartbeat_interval bigint not null,
    max_message_size bigint not null,
    portable_values text not null,
    description text
);

create table if not exists {asn}.ibmqrep_subs (
    subname text primary key,
    subtype text not null default 'U',
    pubqmapname text not null references {asn}.ibmqrep_sendqueues (pubqmapname),
    source_id bigint not null,
    source_owner text not null,
    source_name text not null,
    target_owner text not null,
    target_name text not null,
    has_loadphase text not null,
    exist_data text,
    description text,
    state text not null default 'N',
    state_time timestamptz not null default now()
);

create table if not exists {asn}.ibmqrep_signal (
    signal_id bigint generated always as identity primary key,
    signal_time timestamptz not null default now(),
    signal_type text not null default 'CMD',
    signal_subtype text not null,
    signal_input_in text not null
);

create table if not exists {asn}.ibmqrep_partitions (
    partition_id oid not null,
    source_id oid not null,
    name text not null,
    bound text not null,
    condition text not null,
    gone_at pg_lsn,
    primary key (partition_id, source_id)
);
