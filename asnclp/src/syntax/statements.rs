//! A script as a list of statements, and the statements that set up its environment.

use super::clauses::{Clause, Clauses, Operand, Rule};
use super::parser::{Parsed, Parser, unsupported};
use super::{Diagnostic, MAX_SCRIPT_BYTES, Script, Side, Span, Statement, StatementKind, queues, subscriptions};

/// Reads what follows a statement's opening phrase.
type Reader = fn(&mut Parser) -> Parsed<StatementKind>;

const STATEMENTS: &[(&str, Reader)] = &[
    ("ASNCLP SESSION SET TO", session),
    ("SET SERVER", set_server),
    ("SET CAPTURE SCHEMA", set_capture_schema),
    ("SET APPLY SCHEMA", |parser| set_schema(parser, Side::Apply)),
    ("SET QMANAGER", set_qmanager),
    ("SET RUN SCRIPT", set_run_script),
    ("CREATE CONTROL TABLES", queues::create_control_tables),
    ("DROP CONTROL TABLES", queues::drop_control_tables),
    ("CREATE REPLQMAP", queues::create_queue_map),
    ("CREATE QSUB", subscriptions::create_subscriptions),
    ("QUIT", |_| Ok(StatementKind::Quit)),
];

#[rustfmt::skip]
const UNSUPPORTED_STATEMENTS: &[&str] = &[
    "SET BIDI NODE", "SET PEER NODE", "SET MULTIDIR SCHEMA", "SET SUBGROUP", "SET CONNECTION", "SET TABLES",
    "SET REFERENCE TABLE", "SET OUTPUT", "SET LOG", "SET TRACE", "SET PROFILE", "SET DROP", "SHOW SET ENV",
    "CREATE PUBQMAP", "CREATE PUB", "CREATE XML PUB", "CREATE MQ SCRIPT", "CREATE SCHEMASUB",
    "CREATE SUBSCRIPTION OPTIONS", "CREATE ALERT CONDITIONS", "CREATE CONTACT", "CREATE GROUP",
    "CREATE REGISTRATION", "CREATE SUBSCRIPTION SET", "CREATE MEMBER",
    "ALTER REPLQMAP", "ALTER PUBQMAP", "ALTER QSUB", "ALTER PUB", "ALTER XML PUB", "ALTER ADD COLUMN",
    "ALTER ALERT CONDITIONS",
    "DROP REPLQMAP", "DROP PUBQMAP", "DROP QSUB", "DROP SUBTYPE", "DROP SUBGROUP", "DROP PUB",
    "DROP XML PUB", "DROP SCHEMASUB", "DROP ALERT CONDITIONS",
    "START QSUB", "START PUB", "START XML PUB", "START SCHEMASUB", "STOP QSUB", "STOP PUB", "STOP SCHEMASUB",
    "LOAD MULTIDIR REPL SCRIPT", "LOAD DONE", "LIST", "VALIDATE",
];

const CREDENTIALS_BELONG_IN_SITE_FILE: &str =
    "credentials go in the site file, not in scripts: put them in the server's url there, and give only its name here";

const CONNECTION: &[Clause<()>] = &[
    ("ID", Rule::Refused(CREDENTIALS_BELONG_IN_SITE_FILE)),
    ("PASSWORD", Rule::Refused(CREDENTIALS_BELONG_IN_SITE_FILE)),
    ("DBNAME", Rule::PlatformOnly(Operand::Name)),
    ("NONIBM SERVER", Rule::Unsupported),
];

#[derive(PartialEq)]
pub enum LastSemicolon {
    /// A file that was cut short must not pass for a shorter statement.
    Required,
    Optional,
}

pub fn script(text: &str, last_semicolon: LastSemicolon) -> Parsed<Script> {
    if text.len() > MAX_SCRIPT_BYTES {
        let message = format!("the script is larger than {} MB; split it into several", MAX_SCRIPT_BYTES >> 20);
        return Err(Diagnostic::new(message, Span::default()));
    }
    let mut parser = Parser::new(text);
    let mut statements = Vec::new();
    let mut has_quit = false;
    while !parser.at_end() {
        if parser.at(";") {
            parser.advance();
        } else if has_quit {
            parser.notices.push(Diagnostic::new("nothing after QUIT is checked or run", parser.current.span));
            break;
        } else {
            let statement = statement(&mut parser)?;
            has_quit = statement.kind == StatementKind::Quit;
            statements.push(statement);
            if !(parser.at_end() && (has_quit || last_semicolon == LastSemicolon::Optional)) {
                parser.expect(";")?;
            }
        }
    }
    Ok(Script { statements, notices: parser.notices })
}

pub fn at_statement(parser: &Parser) -> bool {
    STATEMENTS.iter().map(|(phrase, _)| phrase).chain(UNSUPPORTED_STATEMENTS).any(|phrase| parser.at(phrase))
}

fn statement(parser: &mut Parser) -> Parsed<Statement> {
    let start = parser.current.span;
    if let Some(phrase) = UNSUPPORTED_STATEMENTS.iter().find(|phrase| parser.at(phrase) && parser.eat(phrase)) {
        return Err(unsupported(phrase, parser.since(start)));
    }
    let read = parser.one_of(STATEMENTS)?;
    Ok(Statement { kind: read(parser)?, span: parser.since(start) })
}

fn session(parser: &mut Parser) -> Parsed<StatementKind> {
    parser.refuse("ASNCLP SESSION SET TO", &["SQL REPLICATION"])?;
    parser.expect("Q REPLICATION")?;
    Ok(StatementKind::Session)
}

fn set_server(parser: &mut Parser) -> Parsed<StatementKind> {
    parser.refuse("SET SERVER", &["MULTIDIR", "MONITOR", "CONTROL", "ALL"])?;
    let side = parser.one_of(&[("CAPTURE", Side::Capture), ("TARGET", Side::Apply)])?;
    parser.expect("TO")?;
    parser.refuse("SET SERVER ... TO", &["NULLS", "CONFIG SERVER"])?;
    parser.one_of(&[("DB", ()), ("DBALIAS", ())])?;
    let server = parser.name("a server name")?;
    // A URL, quoted or not. Later messages would repeat it as a name.
    if server.text.contains("://") || parser.at(":") {
        return Err(Diagnostic::new(CREDENTIALS_BELONG_IN_SITE_FILE, server.span));
    }
    Clauses::new(&[CONNECTION]).read_all(parser)?;
    Ok(StatementKind::SetServer { side, server })
}

fn set_capture_schema(parser: &mut Parser) -> Parsed<StatementKind> {
    if !parser.at("TO") {
        parser.expect("SOURCE")?;
    }
    parser.refuse("SET CAPTURE SCHEMA SOURCE", &["TO NULLS"])?;
    set_schema(parser, Side::Capture)
}

fn set_schema(parser: &mut Parser, side: Side) -> Parsed<StatementKind> {
    let schema = if parser.eat("TO DEFAULT") { None } else { Some(parser.name("a schema name")?) };
    Ok(StatementKind::SetSchema { side, schema })
}

fn set_qmanager(parser: &mut Parser) -> Parsed<StatementKind> {
    let qmanager = parser.name("a queue manager name")?;
    parser.expect("FOR")?;
    parser.refuse("SET QMANAGER ... FOR", &["NODE", "MULTIDIR"])?;
    let side = parser.one_of(&[("CAPTURE SCHEMA", Side::Capture), ("APPLY SCHEMA", Side::Apply)])?;
    Ok(StatementKind::SetQManager { side, qmanager })
}

fn set_run_script(parser: &mut Parser) -> Parsed<StatementKind> {
    parser.refuse("SET RUN SCRIPT", &["LATER"])?;
    parser.expect("NOW")?;
    Clauses::<()>::new(&[&[("STOP ON SQL ERROR", Rule::Always("ON", &["OFF"]))]]).read_all(parser)?;
    Ok(StatementKind::SetRunScriptNow)
}
