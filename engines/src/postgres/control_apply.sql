create schema if not exists {asn};

create table if not exists {asn}.ibmqrep_applyparms (
    format_version bigint primary key
);

create table if not exists {asn}.ibmqrep_recvqueues (
    recvq text primary key,
    repqmapname text not null unique,
    sendq text not null,
    adminq text not null,
    origin bigint not null,
    capture_server text not null,
    capture_schema text not null,
    num_apply_agents bigint not null,
    memory_limit bigint not null,
    max_message_size bigint not null,
    state text not null default 'A',
    state_info text not null default '',
    state_time timestamptz not null default now(),
    stopped_at bigint not null default 0,
    floor_run bigint not null default 0,
    floor_number bigint not null default 0,
    floor_position bigint not null default 0,
    floor_time bigint not null default 0,
    floor_marker bigint not null default 0,
    latency bigint not null default 0
);

create table if not exists {asn}.ibmqrep_targets (
    subname text not null,
    recvq text not null,
    subtype text not null default 'U',
    source_owner text not null,
    source_name text not null,
    target_owner text not null,
    target_name text not null,
    state text not null default 'N',
    state_time timestamptz not null default now(),
    primary key (recvq, subname)
);

create table if not exists {asn}.ibmqrep_donemsg (
    recvq text not null,
    highest bigint not null,
    positions bytea not null,
    primary key (recvq, highest)
);

create table if not exists {asn}.ibmqrep_spill (
    recvq text not null,
    stream bigint not null,
    run bigint not null,
    number bigint not null,
    follows_run bigint not null,
    follows_number bigint not null,
    message bytea not null,
    primary key (recvq, stream, run, number)
);

-- Both are compressed already.
alter table {asn}.ibmqrep_donemsg alter positions set storage external;
alter table {asn}.ibmqrep_spill alter message set storage external;

create table if not exists {asn}.ibmqrep_exceptions (
    exception_id bigint generated always as identity primary key,
    exception_time timestamptz not null default clock_timestamp(),
    recvq text not null,
    subname text not null,
    src_commit_lsn text not null,
    src_trans_time timestamptz not null,
    reason text not null,
    operation text not null,
    is_applied text not null,
    source_row json,
    target_row json,
    sqlerrmc text
);
