use super::*;

const ONE_WAY: &str = r#"# Don't edit: "generated
/* it's a "banner ; */
ASNCLP SESSION SET TO Q REPLICATION;
SET RUN SCRIPT NOW STOP ON SQL ERROR ON;
SET SERVER CAPTURE TO DB A;
SET SERVER TARGET TO DBALIAS TARGET;
SET CAPTURE SCHEMA SOURCE asn1;
SET APPLY SCHEMA TO DEFAULT;
SET QMANAGER "qm.1" FOR APPLY SCHEMA;
CREATE CONTROL TABLES FOR CAPTURE SERVER USING ADMINQ "a.q" RESTARTQ "r\q";
CREATE CONTROL TABLES FOR APPLY SERVER;
CREATE REPLQMAP a-to-b DESC "d" USING SENDQ "s" RECVQ "r" ADMINQ "a" MAX MESSAGE SIZE 64
  # NUM APPLY AGENTS 1
  NUM APPLY AGENTS 128 HEARTBEAT INTERVAL 5 MEMORY LIMIT 32 ERROR ACTION Q;
CREATE QSUB SUBTYPE U USING REPLQMAP a-to-b(SUBNAME s shop."Or""ders" OPTIONS HAS LOAD PHASE N
  START AUTOMATICALLY YES SUPPRESS DELETES N ALL CHANGED ROWS Y EXIST TARGET NAME größe TYPE USERTABLE
  CONFLICT RULE K CONFLICT ACTION F ERROR ACTION Q EXIST DATA APPEND);
QUIT;
"#;

/// The tree without its spans, as text.
fn outline(script: &str) -> Vec<String> {
    fn shown(value: &Option<impl ToString>) -> String {
        value.as_ref().map_or("-".to_owned(), ToString::to_string)
    }
    let subscription = |Subscription { source, options: o, .. }: &Subscription| {
        let target = o
            .target
            .as_ref()
            .map(|target| format!("{}{}", shown(&target.table), ["", "!"][target.must_exist as usize]));
        let parts = [
            o.name.as_ref().map(|name| format!("name={name}")),
            o.queue_map.as_ref().map(|map| format!("map={map}")),
            o.description.as_ref().map(|text| format!("desc={text}")),
            target.map(|target| format!("to={target}")),
            o.load_phase.map(|phase| format!("{phase:?}")),
            o.existing_data.map(|data| format!("{data:?}")),
        ];
        parts.into_iter().flatten().fold(source.to_string(), |all, part| format!("{all} {part}"))
    };
    let statement = |statement: &Statement| match &statement.kind {
        StatementKind::SetServer { side, server } => format!("server {side:?} {server}"),
        StatementKind::SetSchema { side, schema } => format!("schema {side:?} {}", shown(schema)),
        StatementKind::SetQManager { side, qmanager } => format!("qmanager {side:?} {qmanager}"),
        StatementKind::CreateControlTables { side, queues } => {
            format!("control {side:?} {} {}", shown(&queues.restart_queue), shown(&queues.admin_queue))
        }
        StatementKind::CreateQueueMap { name, options: o } => {
            let queues = [&o.admin_queue, &o.receive_queue, &o.send_queue].map(shown).join(" ");
            let numbers = [&o.apply_agents, &o.memory_limit_mb, &o.heartbeat_seconds, &o.max_message_kb].map(shown);
            format!("map {name} {} {queues} {}", shown(&o.description), numbers.join(" "))
        }
        StatementKind::CreateSubscriptions(all) => all.iter().map(subscription).collect::<Vec<_>>().join("; "),
        other => format!("{other:?}"),
    };
    let parsed = parse(script).unwrap_or_else(|error| panic!("{}", Source::new("s", script).render(&error)));
    parsed.statements.iter().map(statement).collect()
}

/// The error, or else the notices.
fn rendered(script: &str) -> String {
    let diagnostics = parse(script).map_or_else(|error| vec![error], |script| script.notices);
    let source = Source::new("s", script);
    diagnostics.iter().map(|diagnostic| source.render(diagnostic)).collect::<Vec<_>>().join("\n")
}

#[test]
fn reads_every_statement_however_it_was_saved() {
    let want = [
        "Session",
        "SetRunScriptNow",
        "server Capture A",
        "server Apply TARGET",
        "schema Capture asn1",
        "schema Apply -",
        r#"qmanager Apply "qm.1""#,
        r#"control Capture "r\q" "a.q""#,
        "control Apply - -",
        r#"map a-to-b d "a" "r" "s" 128 32 5 64"#,
        r#"shop."Or""ders" name=s map=a-to-b to=größe! NoLoad Append"#,
        "Quit",
    ];
    let windows = format!("\u{feff}{}", ONE_WAY.replace('\n', "\r\n"));
    for script in [ONE_WAY, &windows, ONE_WAY.trim_end(), ONE_WAY.trim_end_matches(['\n', ';'])] {
        assert_eq!(outline(script), want);
        assert_eq!(rendered(script), "");
    }
    assert_eq!(outline(&ONE_WAY.to_lowercase()).join("|").to_lowercase(), want.join("|").to_lowercase());
}

#[test]
fn reads_subscriptions() {
    for (rest, want) in [
        ("(a),(b)", "a; b"),
        ("USING REPLQMAP m (a, REPLQMAP n b), (c)", "a map=m; b map=n; c map=m"),
        ("(a) USING REPLQMAP m", "a map=m"),
        ("(a TARGET NAME s.b EXIST DATA REPLACE)", "a to=s.b Replace"),
        ("(a EXIST TARGET)", "a to=-!"),
        (
            "(TARGET NAME b OPTIONS HAS LOAD PHASE I TYPE USERTABLE a DESC \"\" SUBNAME s)",
            "a name=s desc= to=b Internal",
        ),
        ("(SUBNAME options options OPTIONS HAS LOAD PHASE N)", "options name=options NoLoad"),
        ("(target TARGET NAME name, type TYPE USERTABLE)", "target to=name; type"),
        (
            "(subname, desc EXIST TARGET NAME desc, keys.in, src, \"1st\")",
            "subname; desc to=desc!; keys.in; src; \"1st\"",
        ),
    ] {
        assert_eq!(outline(&format!("CREATE QSUB {rest};")), [want]);
    }
}

#[test]
fn spans_cover_statements_and_names() {
    let text = "\u{feff} CREATE QSUB ( SUBNAME s é.\"T\" ) ;";
    let covered = |span: Span| &text[span.start..span.end];
    let statement = parse(text).unwrap().statements.remove(0);
    let StatementKind::CreateSubscriptions(subscriptions) = statement.kind else { panic!("wrong statement") };
    assert_eq!(covered(statement.span), "CREATE QSUB ( SUBNAME s é.\"T\" )");
    assert_eq!(covered(subscriptions[0].span), "SUBNAME s é.\"T\"");
    assert_eq!(covered(subscriptions[0].source.span()), "é.\"T\"");
}

#[test]
fn a_prompt_line_needs_no_semicolon() {
    for (line, statements) in [("CREATE REPLQMAP m", 1), ("create replqmap m;\n", 1), ("", 0), ("# note", 0)] {
        assert_eq!(parse_line(line).unwrap().statements.len(), statements, "{line}");
    }
}

#[test]
fn text_without_effect_gets_a_notice() {
    for (script, want) in [
        ("SET SERVER CAPTURE TO DBALIAS a DBNAME b;", &["DBNAME b"][..]),
        ("CREATE REPLQMAP m USING MAXAGENTS CORRELID 4;", &["MAXAGENTS CORRELID 4"]),
        (
            "CREATE CONTROL TABLES FOR CAPTURE SERVER IN ZOS PAGE LOCK DB d ts CREATE ADMINQ \"q\" LOGREUSE N;",
            &["IN ZOS PAGE LOCK DB d ts CREATE", "LOGREUSE N"],
        ),
        (
            "CREATE QSUB (t TARGET NAME t IN ts CREATE USING PROFILE p LOAD TYPE 2 EXIST DATA REPLACE);",
            &["IN ts", "CREATE USING PROFILE p", "LOAD TYPE 2"],
        ),
        ("QUIT; CREATE REPLQMAP m;", &["CREATE"]),
    ] {
        let notices = parse(script).unwrap().notices;
        assert_eq!(notices.iter().map(|n| &script[n.span.start..n.span.end]).collect::<Vec<_>>(), want);
    }
}

#[test]
fn the_rest_of_the_language_is_refused_by_name() {
    for (script, name) in [
        ("ASNCLP SESSION SET TO SQL REPLICATION", "ASNCLP SESSION SET TO SQL REPLICATION"),
        ("set peer node 1 server dbalias a", "SET PEER NODE"),
        ("DROP QSUB ALL", "DROP QSUB"),
        ("SET SERVER MULTIDIR TO DB a", "SET SERVER MULTIDIR"),
        ("SET CAPTURE SCHEMA SOURCE TO NULLS", "SET CAPTURE SCHEMA SOURCE TO NULLS"),
        ("SET RUN SCRIPT LATER", "SET RUN SCRIPT LATER"),
        ("SET RUN SCRIPT NOW STOP ON SQL ERROR OFF", "STOP ON SQL ERROR OFF"),
        ("CREATE CONTROL TABLES FOR NODE 1", "CREATE CONTROL TABLES FOR NODE"),
        ("CREATE CONTROL TABLES FOR APPLY SERVER IN UW TBSPACE t TRACE LIMIT 3", "TRACE LIMIT"),
        ("CREATE REPLQMAP m (NODE 1, NODE 2)", "a queue map between nodes, (NODE n, NODE n),"),
        ("CREATE REPLQMAP m USING HEARTBEAT INTERVAL 0", "HEARTBEAT INTERVAL 0"),
        ("CREATE QSUB SUBTYPE B", "SUBTYPE B"),
        ("CREATE QSUB (SRC OWNER LIKE \"a%\")", "SRC OWNER LIKE"),
        ("CREATE QSUB (t OPTIONS HAS LOAD PHASE E)", "HAS LOAD PHASE E"),
        ("CREATE QSUB (t OPTIONS SUPPRESS DELETES y)", "SUPPRESS DELETES Y"),
        ("CREATE QSUB (t OPTIONS SEARCH CONDITION \"WHERE :a = 1\")", "SEARCH CONDITION"),
        ("CREATE QSUB (t TARGET TABLE OWNER o)", "TABLE OWNER"),
        ("CREATE QSUB (t TYPE CCD)", "TYPE CCD"),
        ("CREATE QSUB (t IN ts KEYS (a))", "KEYS"),
    ] {
        assert_eq!(parse_line(script).unwrap_err().message, format!("{name} is not supported yet"));
    }
}

#[test]
fn mistakes_are_located_and_explained() {
    for (script, want) in [
        ("CREATE QSUBB", "1:8: expected CONTROL TABLES, REPLQMAP or QSUB, found QSUBB"),
        ("SET APPLY SCHEMA s\n# end\n", "1:19: expected ';', found the end of the input"),
        ("SET APPLY SCHEMA s\r\nQUIT;", "2:1: expected ';', found QUIT"),
        ("\u{feff}SET APPLY SCHEMA é !", "1:20: expected ';', found '!'"),
        ("SET APPLY SCHEMA s; # note", "only at the start of a line"),
        ("CREATE QSUB (t OPTIONS HAS LOAD PHAZE I);", "1:33: expected PHASE, found PHAZE"),
        ("CREATE QSUB (t IN ts CONFLICT ACTON I);", "1:31: expected RULE or ACTION, found ACTON"),
        ("CREATE CONTROL TABLES FOR APPLY SERVER IN UW\nCREATE REPLQMAP m;", "2:1: expected"),
        ("CREATE QSUB ();", "1:14: expected a table name, found ')'"),
        ("CREATE QSUB (SUBNAME s OPTIONS HAS LOAD PHASE I);", "1:14: this subscription names no source table"),
        ("CREATE QSUB (a.b.c);", "1:14: too many parts"),
        ("CREATE QSUB (\"\");", "1:14: a table name cannot be empty"),
        ("CREATE QSUB (t TARGET NAME a EXIST TARGET NAME b);", "1:36: TARGET is given twice"),
        ("CREATE REPLQMAP m SENDQ \"a\" SENDQ \"a\";", "1:29: SENDQ is given twice"),
        ("CREATE REPLQMAP m SENDQ a.b;", "1:25: expected a queue name in double quotes, found a"),
        ("CREATE REPLQMAP m NUM APPLY AGENTS 129;", "1:36: expected a whole number from 1 to 128, found 129"),
        ("CREATE REPLQMAP m MEMORY LIMIT 99999999999999999999;", "1:32: expected a whole number"),
        ("CREATE REPLQMAP \"m;\nCREATE REPLQMAP \"n\";", "1:17: a queue map name cannot hold a line break"),
        ("CREATE REPLQMAP \"m;", "1:17: this quote is never closed"),
        ("/*/ QUIT;", "1:1: this comment is never closed"),
        ("SET SERVER TARGET TO DB b ID u;", "1:27: credentials go in the site file"),
    ] {
        assert!(rendered(script).contains(want), "{}", rendered(script));
    }
}

#[test]
fn renders_the_line_with_carets() {
    let want =
        "s:2:17: SET RUN SCRIPT LATER is not supported yet\n     SET RUN SCRIPT LATER;\n                    ^^^^^";
    assert_eq!(rendered("# first\r\n\tSET RUN SCRIPT LATER;\r\n"), want);
    assert!(rendered(&format!("{0}oops{0}", ";".repeat(100_000))).len() < 1000);
}

#[test]
fn no_diagnostic_repeats_a_password() {
    for script in [
        "SET SERVER CAPTURE TO DB a ID u PASSWORD \"hunter2\";",
        "SET SERVER CAPTURE TO DB a password\"x;hunter2",
        "SET SERVER CAPTURE TO DB a PASSWORD hunter2;",
        "SET SERVER CAPTURE TO DB a\nPASWORD \"hunter2\";",
        "SET SERVER CAPTURE TO DB PASSWORD\n\n  hunter2;",
        "SET SERVER CAPTURE TO DB postgres://u:hunter2@h/d;",
        "SET SERVER CAPTURE TO DB \"postgres://u:hunter2@h/d\";",
        "SET PEER NODE 1 SERVER DBALIAS a PASSWORD 'hunter2';",
        "SET SERVER CAPTURE TO DB a /* PASSWORD \"hunter2\" */ DBNAME b;",
        "CREATE REPLQMAP m DESC \"open;\nSET SERVER CAPTURE TO DB a PASSWORD \"hunter2\";",
    ] {
        let shown = rendered(script);
        assert!(!shown.is_empty() && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn size_is_limited_and_cost_is_linear() {
    assert!(parse(&" ".repeat(MAX_SCRIPT_BYTES + 1)).unwrap_err().message.contains("64 MB"));
    // Each of these would run for minutes if anything rescanned the text.
    assert_eq!(rendered(&"CREATE QSUB (t LOAD TYPE 0);\n".repeat(10_000)).lines().count(), 30_000);
    for piece in ["PASSWORD ", "/* ", "/**/", "\"", "(", "#\n"] {
        rendered(&piece.repeat(200_000));
    }
}

#[test]
fn no_damage_to_a_script_causes_a_panic() {
    let pieces: Vec<&str> = ONE_WAY.split_inclusive([' ', '\n', '(', '"']).collect();
    let noise =
        ["\"", "'", "/*", "*/", "#", "\r", "\n", "\0", "\u{feff}", "é", "🦀", ";", ".", ",", "PASSWORD ", "IN "];
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut damaged = pieces.clone();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..damaged.len());
            match random.u8(..4) {
                0 => damaged[at] = "",
                1 => damaged.truncate(at + 1),
                2 => damaged.insert(at, pieces[random.usize(..pieces.len())]),
                _ => damaged.insert(at, noise[random.usize(..noise.len())]),
            }
        }
        let script = damaged.concat();
        let anywhere = Span { start: random.usize(..script.len() + 2), end: random.usize(..script.len() + 2) };
        let outcome = std::panic::catch_unwind(|| {
            rendered(&script);
            Source::new("s", &script).render(&Diagnostic::new("", anywhere));
        });
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

#[test]
fn drops_control_tables_on_either_side() {
    let script = parse("DROP CONTROL TABLES ON CAPTURE SERVER; drop control tables on apply server;").unwrap();
    let kinds: Vec<_> = script.statements.into_iter().map(|statement| statement.kind).collect();
    assert_eq!(kinds, [Side::Capture, Side::Apply].map(|side| StatementKind::DropControlTables { side }));
}
