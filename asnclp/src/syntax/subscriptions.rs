//! `CREATE QSUB`.

use super::clauses::Rule::{Always, Introduction, PlatformOnly, Read, Unsupported};
use super::clauses::{Clause, Clauses, Operand, first_word, repeated, set};
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};
use super::{Diagnostic, ExistingData, LoadPhase, Name, StatementKind, Subscription, SubscriptionOptions, Target};

/// Outside the parentheses. They yield the queue map of the subscriptions that name none.
const STATEMENT: &[Clause<Option<Name>>] = &[
    ("SUBTYPE", Always("U", &["B", "P"])),
    ("USING REPLQMAP", Read(|parser, map| set(map, parser.name("a queue map name")))),
    ("FROM NODE", Unsupported),
    ("FOR TABLES", Unsupported),
    ("INCLUDE HISTORY", Unsupported),
    ("DELTA COLUMNS", Unsupported),
];

const IDENTITY: &[Clause<SubscriptionOptions>] = &[
    ("SUBNAME", Read(|parser, sub| set(&mut sub.name, parser.name("a subscription name")))),
    ("DESC", Read(|parser, sub| set(&mut sub.description, parser.string()))),
    ("REPLQMAP", Read(|parser, sub| set(&mut sub.queue_map, parser.name("a queue map name")))),
    ("SRC ALL", Unsupported),
    ("SRC OWNER LIKE", Unsupported),
    ("SRC NAME LIKE", Unsupported),
];

const SOURCE_OPTIONS: &[Clause<SubscriptionOptions>] = &[
    ("OPTIONS", Introduction),
    ("HAS LOAD PHASE", Read(|parser, sub| set(&mut sub.load_phase, load_phase(parser)))),
    ("ALL CHANGED ROWS", Always("Y", &["N"])),
    ("SUPPRESS DELETES", Always("N", &["Y"])),
    ("START AUTOMATICALLY", Always("YES", &["NO"])),
    ("CAPTURE_LOAD", PlatformOnly(Operand::OneOf(&["W", "R"]))),
    ("SPILL_MODELQ", PlatformOnly(Operand::Text)),
    ("SEARCH CONDITION", Unsupported),
    ("CHANGE CONDITION", Unsupported),
    ("CCD_KEYUPD_AS_DELINS", Unsupported),
    ("REPLICATE ADD COLUMN", Unsupported),
    ("CAPTURE_TRUNCATE", Unsupported),
    ("IGNORE", Unsupported),
    ("SRCPARTS", Unsupported),
];

const TARGET_OPTIONS: &[Clause<SubscriptionOptions>] = &[
    ("EXIST TARGET", Read(|parser, sub| target(parser, sub, true))),
    ("TARGET", Read(|parser, sub| target(parser, sub, false))),
    ("EXIST DATA", Read(|parser, sub| set(&mut sub.existing_data, existing_data(parser)))),
    ("TYPE", Always("USERTABLE", &["STOREDPROC", "NICKNAME", "CCD"])),
    ("TRGCOLS", Always("ALL", &["INCLUDE", "EXCLUDE"])),
    ("CONFLICT RULE", Always("K", &["C", "A"])),
    ("CONFLICT ACTION", Always("F", &["I", "D", "S", "Q"])),
    ("ERROR ACTION", Always("Q", &["S", "D", "B", "I"])),
    ("LOAD TYPE", PlatformOnly(Operand::NumberUpTo(6))),
    ("IN", PlatformOnly(Operand::Storage)),
    ("ZOS INDEX", PlatformOnly(Operand::Storage)),
    ("CREATE USING PROFILE", PlatformOnly(Operand::Name)),
    ("TABLE OWNER", Unsupported),
    ("TABLE NAME", Unsupported),
    ("EXPRESSION", Unsupported),
    ("KEYS", Unsupported),
    ("OKSQLSTATES", Unsupported),
];

pub fn create_subscriptions(parser: &mut Parser) -> Parsed<StatementKind> {
    let mut clauses = Clauses::new(&[STATEMENT]);
    while clauses.read_one(parser)? {}
    let mut subscriptions = Vec::new();
    loop {
        parser.expect("(")?;
        subscriptions.push(subscription(parser)?);
        while parser.eat(",") {
            subscriptions.push(subscription(parser)?);
        }
        parser.expect(")")?;
        if !parser.eat(",") {
            break;
        }
    }
    let queue_map = clauses.read_all(parser)?;
    for subscription in subscriptions.iter_mut().filter(|subscription| subscription.options.queue_map.is_none()) {
        subscription.options.queue_map = queue_map.clone();
    }
    Ok(StatementKind::CreateSubscriptions(subscriptions))
}

fn subscription(parser: &mut Parser) -> Parsed<Subscription> {
    let start = parser.current.span;
    let mut clauses = Clauses::new(&[IDENTITY, SOURCE_OPTIONS, TARGET_OPTIONS]);
    while at_clause_before_source(parser, &clauses) && clauses.read_one(parser)? {}
    if parser.current.span != start && (parser.at(")") || parser.at(",")) {
        let message = "this subscription names no source table; add one, in double quotes if its name is a keyword";
        return Err(Diagnostic::new(message, parser.since(start)));
    }
    let source = parser.table_name()?;
    let options = clauses.read_all(parser)?;
    Ok(Subscription { source, options, span: parser.since(start) })
}

/// No keyword introduces the source table, and it may be called `options` or `type`. So until it has been seen,
/// a word opens a clause only if the next token bears that out.
fn at_clause_before_source(parser: &Parser, clauses: &Clauses<SubscriptionOptions>) -> bool {
    let next = parser.peek();
    let next_is = |word: &str| next.text.eq_ignore_ascii_case(word);
    clauses.rows().filter(|(phrase, _)| parser.at(phrase)).any(|(phrase, rule)| match (*phrase, rule) {
        ("SUBNAME" | "REPLQMAP", _) => next.is_name(),
        ("OPTIONS", _) => !next_is("OPTIONS") && SOURCE_OPTIONS.iter().any(|(option, _)| next_is(first_word(option))),
        ("TARGET", _) => next_is("NAME"),
        (_, Always(ours, others)) if next_is(ours) || others.iter().any(|other| next_is(other)) => true,
        (_, PlatformOnly(Operand::OneOf(values))) => values.iter().any(|value| next_is(value)),
        _ => phrase.contains(' ') || next.kind == TokenKind::DoubleQuoted,
    })
}

fn target(parser: &mut Parser, subscription: &mut SubscriptionOptions, must_exist: bool) -> Parsed<()> {
    if subscription.target.is_some() {
        return Err(repeated("TARGET", parser.previous));
    }
    let table = if parser.eat("NAME") { Some(parser.table_name()?) } else { None };
    subscription.target = Some(Target { table, must_exist });
    Ok(())
}

fn load_phase(parser: &mut Parser) -> Parsed<LoadPhase> {
    parser.refuse("HAS LOAD PHASE", &["E"])?;
    parser.one_of(&[("I", LoadPhase::Internal), ("N", LoadPhase::NoLoad)])
}

fn existing_data(parser: &mut Parser) -> Parsed<ExistingData> {
    parser.one_of(&[("REPLACE", ExistingData::Replace), ("APPEND", ExistingData::Append)])
}
