create database if not exists {asn};

create table if not exists {asn}.ibmqrep_recvqueues (
    recvq varchar(255) primary key,
    repqmapname varchar(255) not null unique,
    sendq varchar(255) not null,
    adminq varchar(255) not null,
    origin bigint not null,
    capture_server text not null,
    capture_schema text not null,
    num_apply_agents bigint not null,
    memory_limit bigint not null,
    max_message_size bigint not null,
    state char(1) not null default 'A',
    state_info mediumtext not null default (''),
    state_time datetime not null default current_timestamp,
    stopped_at bigint not null default 0,
    floor_run bigint not null default 0,
    floor_number bigint not null default 0,
    floor_position bigint not null default 0,
    floor_time bigint not null default 0,
    floor_marker bigint not null default 0,
    latency bigint not null default 0
) {options};

create table if not exists {asn}.ibmqrep_targets (
    subname varchar(255) not null,
    recvq varchar(255) not null,
    subtype char(1) not null default 'U',
    source_owner text not null,
    source_name text not null,
    target_owner text not null,
    target_name text not null,
    state char(1) not null default 'N',
    state_time datetime not null default current_timestamp,
    primary key (recvq, subname)
) {options};

create table if not exists {asn}.ibmqrep_donemsg (
    recvq varchar(255) not null,
    highest bigint not null,
    positions longblob not null,
    primary key (recvq, highest)
) {options};

create table if not exists {asn}.ibmqrep_spill (
    recvq varchar(255) not null,
    stream bigint not null,
    run bigint not null,
    number bigint not null,
    follows_run bigint not null,
    follows_number bigint not null,
    message longblob not null,
    primary key (recvq, stream, run, number)
) {options};

create table if not exists {asn}.ibmqrep_exceptions (
    exception_id bigint auto_increment primary key,
    exception_time datetime(6) not null default current_timestamp(6),
    recvq varchar(255) not null,
    subname varchar(255) not null,
    src_commit_lsn varchar(30) not null,
    src_trans_time datetime(6) not null,
    reason varchar(30) not null,
    operation varchar(30) not null,
    is_applied char(1) not null,
    source_row longtext,
    target_row longtext,
    sqlerrmc mediumtext
) {options};

create table if not exists {asn}.ibmqrep_applyparms (
    format_version bigint primary key
) {options} comment {database};
