create database if not exists {asn};

create table if not exists {asn}.ibmqrep_sendqueues (
    sendq varchar(255) primary key,
    pubqmapname varchar(255) not null unique,
    recvq varchar(255) not null,
    apply_server text not null,
    apply_schema text not null,
    heartbeat_interval bigint not null,
    max_message_size bigint not null,
    portable_values char(1) not null,
    description text
) {options};

create table if not exists {asn}.ibmqrep_subs (
    subname varchar(255) primary key,
    subtype char(1) not null default 'U',
    pubqmapname varchar(255) not null,
    source_id bigint not null,
    source_owner text not null,
    source_name text not null,
    target_owner text not null,
    target_name text not null,
    has_loadphase char(1) not null,
    exist_data text,
    description text,
    state char(1) not null default 'N',
    state_time datetime not null default current_timestamp
) {options};

create table if not exists {asn}.ibmqrep_signal (
    signal_id bigint auto_increment primary key,
    signal_time datetime not null default current_timestamp,
    signal_type varchar(30) not null default 'CMD',
    signal_subtype varchar(30) not null,
    signal_input_in mediumtext not null
) {options};

create table if not exists {asn}.ibmqrep_capparms (
    format_version bigint not null,
    origin bigint primary key,
    restartq varchar(255) not null,
    adminq varchar(255) not null,
    run bigint not null,
    state char(1) not null,
    state_info mediumtext not null default (''),
    state_time datetime not null default current_timestamp
) {options} comment {database};
