//! The site file: where the servers and brokers are, and the credentials for them.
//!
//! No error quotes a line or a value of the file, since any of them may hold a password. That is also why this
//! walks the TOML tree itself: serde's messages repeat the values they reject.

use std::fmt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use url::{Position, Url};

#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {message}")]
pub struct SiteError {
    /// `file` or `file:line`.
    place: String,
    message: String,
}

#[derive(Debug, Clone)]
pub struct Site {
    file: String,
    servers: Vec<Server>,
    qmanagers: Vec<QManager>,
}

#[derive(Debug, Clone)]
pub struct Server {
    /// In upper case.
    pub name: String,
    pub url: SecretUrl,
    pub qmanager: QManager,
}

#[derive(Debug, Clone)]
pub struct QManager {
    /// In upper case.
    pub name: String,
    pub url: SecretUrl,
    pub management_url: Option<SecretUrl>,
}

impl Site {
    pub fn load(path: impl AsRef<Path>) -> Result<Site, SiteError> {
        let file = path.as_ref().display().to_string();
        let text = std::fs::read_to_string(path).map_err(|cause| SiteError {
            place: file.clone(),
            message: format!("cannot read the site file: {cause}. Name it with --config or QREP_CONFIG"),
        })?;
        Reader { file: &file, text: &text, environment: &|name| std::env::var(name).ok() }.site()
    }

    /// In order of name; never empty.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    pub fn server(&self, name: &str) -> Result<&Server, SiteError> {
        find("server", name, &self.servers, |server| &server.name).map_err(|message| self.error(message))
    }

    pub fn qmanager(&self, name: &str) -> Result<&QManager, SiteError> {
        find("qmanager", name, &self.qmanagers, |qmanager| &qmanager.name).map_err(|message| self.error(message))
    }

    fn error(&self, message: String) -> SiteError {
        SiteError { place: self.file.clone(), message }
    }
}

fn find<'a, T>(kind: &str, name: &str, all: &'a [T], name_of: fn(&T) -> &str) -> Result<&'a T, String> {
    let wanted = name.to_uppercase();
    all.iter().find(|item| name_of(item) == wanted).ok_or_else(|| {
        let known = if all.is_empty() { "none".into() } else { all.iter().map(name_of).collect::<Vec<_>>().join(", ") };
        format!("there is no {kind} {}; the site file has {known}", printable(name))
    })
}

/// A URL put where a name belongs must not be repeated.
fn printable(name: &str) -> &str {
    if name.contains([':', '=']) { "<hidden>" } else { name }
}

/// A URL whose `Debug` and `Display` leave out the password, and the query because it may hold one too.
#[derive(Clone)]
pub struct SecretUrl {
    /// The error is an unset variable, held back because each program is given only the credentials it uses.
    url: Result<Url, SiteError>,
    /// `None` if an unset variable stands for more than credentials, path or query.
    public: Option<Url>,
}

impl SecretUrl {
    /// The whole URL, for a driver. Fails if it uses a variable that is not set.
    pub fn expose(&self) -> Result<&str, SiteError> {
        self.url.as_ref().map(Url::as_str).map_err(Clone::clone)
    }

    /// In lower case. Known even if the password's variable is not set.
    pub fn scheme(&self) -> Result<&str, SiteError> {
        self.public.as_ref().map_or(self.url.as_ref(), Ok).map(Url::scheme).map_err(Clone::clone)
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.public.as_ref().map_or("<a URL with an unset variable>", Url::as_str))
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
struct Expansion<'a> {
    /// With nothing in place of the unset variables.
    text: String,
    first_unset: Option<&'a str>,
    lacks_address: bool,
}

/// Replaces each `${NAME}`. In the credentials, path and query a value is data, and is percent-encoded. Elsewhere
/// it is a piece of URL: a `host:port`, or all of it.
fn expand<'a>(template: &'a str, environment: Environment) -> Result<Expansion<'a>, String> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let authority = template.find("://").map_or(0, |at| at + "://".len());
    let credentials = authority..template.rfind('@').unwrap_or(0);
    let path = template[authority..].find(['/', '?']).map_or(template.len(), |length| authority + length);

    let mut expansion = Expansion::default();
    let mut rest = template;
    while let Some((literal, reference)) = rest.split_once("${") {
        let at = template.len() - reference.len();
        let (name, after) = reference
            .split_once('}')
            .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
            .ok_or("has a malformed variable; write ${NAME}, or %24 for a dollar sign")?;
        let is_data = credentials.contains(&at) || at > path;
        expansion.text.push_str(literal);
        match environment(name) {
            Some(value) if is_data => expansion.text.extend(utf8_percent_encode(&value, RESERVED)),
            Some(value) => expansion.text.push_str(&value),
            None => {
                expansion.first_unset.get_or_insert(name);
                expansion.lacks_address |= !is_data;
            }
        }
        rest = after;
    }
    expansion.text.push_str(rest);
    Ok(expansion)
}

/// Any scheme will do if `schemes` is empty.
fn parse_url(text: &str, schemes: &[&str]) -> Result<Url, String> {
    let invalid = |cause: &dyn fmt::Display| {
        format!(
            "is not a valid URL ({cause}). Write scheme://user:password@host:port/name; percent-encode any \
             @ / ? # in the password, or give it as ${{VARIABLE}}"
        )
    };
    let url = Url::parse(text).map_err(|cause| invalid(&cause))?;
    // `user:12/34@host` parses, with the password for a port and a path, where nothing would hide it.
    if !url.has_authority() || url[Position::BeforePath..].contains(['@', '#']) {
        return Err(invalid(&"misplaced punctuation"));
    }
    if !schemes.is_empty() && !schemes.contains(&url.scheme()) {
        return Err(format!("must start with {}://", schemes.join(":// or ")));
    }
    Ok(url)
}

fn without_secrets(mut url: Url) -> Url {
    if url.password().is_some() {
        url.set_password(Some("***")).expect("a URL that has a password can have another");
    }
    url.set_query(None);
    url
}

/// A key of the file and its value.
struct Entry<'a> {
    /// In upper case.
    name: String,
    /// The dotted key, as errors show it.
    path: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Entry<'a> {
    fn children(table: &'a DeTable<'a>, prefix: String) -> impl Iterator<Item = Entry<'a>> {
        table.iter().map(move |(key, value)| Entry {
            name: key.get_ref().to_uppercase(),
            path: format!("{prefix}{}", printable(key.get_ref())),
            offset: key.span().start,
            value: value.get_ref(),
        })
    }
}

struct Reader<'a> {
    file: &'a str,
    text: &'a str,
    environment: Environment<'a>,
}

impl Reader<'_> {
    fn site(&self) -> Result<Site, SiteError> {
        let root = DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            self.error_at(error.span().map(|span| span.start), format!("not valid TOML: {}", error.message()))
        })?;
        let sections: Vec<_> = Entry::children(&root, String::new()).collect();
        self.refuse_unknown(&sections, &["servers", "qmanagers"])?;
        // `[servers.A]` and `[Servers.B]` are two tables to TOML, and one section to us.
        let members = |name: &'static str| self.entries(sections.iter().filter(move |section| section.name == name));

        let qmanagers =
            members("QMANAGERS")?.iter().map(|entry| self.qmanager(entry)).collect::<Result<Vec<_>, _>>()?;
        let servers =
            members("SERVERS")?.iter().map(|entry| self.server(entry, &qmanagers)).collect::<Result<Vec<_>, _>>()?;
        if servers.is_empty() {
            return Err(self.error_at(None, "there are no servers; add a [servers.NAME] table with a url".into()));
        }
        Ok(Site { file: self.file.to_owned(), servers, qmanagers })
    }

    fn qmanager(&self, table: &Entry) -> Result<QManager, SiteError> {
        let (url, management_url) = self.url_and_optional(table, "management_url")?;
        Ok(QManager {
            name: table.name.clone(),
            url: self.url(&url, &["amqp", "amqps"])?,
            management_url: management_url.map(|entry| self.url(&entry, &["http", "https"])).transpose()?,
        })
    }

    fn server(&self, table: &Entry, qmanagers: &[QManager]) -> Result<Server, SiteError> {
        let (url, qmanager) = self.url_and_optional(table, "qmanager")?;
        let url = self.url(&url, &[])?;
        let qmanager = match (qmanager, qmanagers) {
            (Some(entry), _) => find("qmanager", self.string(&entry)?, qmanagers, |qmanager| &qmanager.name)
                .map_err(|message| self.error_at(Some(entry.offset), message))?,
            (None, [only]) => only,
            (None, []) => return Err(self.error(table, "needs a broker; add a [qmanagers.NAME] table with a url")),
            (None, [first, ..]) => {
                let problem = format!("must name one of the brokers; add, for example, qmanager = \"{}\"", first.name);
                return Err(self.error(table, problem));
            }
        };
        Ok(Server { name: table.name.clone(), url, qmanager: qmanager.clone() })
    }

    /// Both kinds of table have a `url` and one optional key.
    fn url_and_optional<'v>(&self, table: &Entry<'v>, key: &str) -> Result<(Entry<'v>, Option<Entry<'v>>), SiteError> {
        let entries = self.entries([table])?;
        self.refuse_unknown(&entries, &["url", key])?;
        let (mut url, mut optional): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.name == "URL");
        Ok((url.pop().ok_or_else(|| self.error(table, "has no url; add url = \"...\""))?, optional.pop()))
    }

    fn url(&self, entry: &Entry, schemes: &[&str]) -> Result<SecretUrl, SiteError> {
        let error = |problem| self.error(entry, problem);
        let unset = |name| error(format!("uses the environment variable {name}, which is not set; export it"));
        let expansion = expand(self.string(entry)?, self.environment).map_err(error)?;
        if let (Some(name), true) = (expansion.first_unset, expansion.lacks_address) {
            return Ok(SecretUrl { url: Err(unset(name)), public: None });
        }
        let url = parse_url(&expansion.text, schemes).map_err(error)?;
        let public = Some(without_secrets(url.clone()));
        Ok(SecretUrl { url: expansion.first_unset.map_or(Ok(url), |name| Err(unset(name))), public })
    }

    /// The entries of all `tables` together, in order of name.
    fn entries<'t, 'v: 't>(
        &self,
        tables: impl IntoIterator<Item = &'t Entry<'v>>,
    ) -> Result<Vec<Entry<'v>>, SiteError> {
        let mut entries = Vec::new();
        for table in tables {
            let content = table.value.as_table();
            let content = content.ok_or_else(|| self.error(table, "must be a table, as in [servers.NAME]"))?;
            entries.extend(Entry::children(content, format!("{}.", table.path)));
        }
        entries.sort_by(|a, b| (&a.name, a.offset).cmp(&(&b.name, b.offset)));
        match entries.array_windows().find(|[first, second]| first.name == second.name) {
            Some([first, second]) => {
                Err(self.error(second, format!("differs from {} only in letter case; remove one", first.path)))
            }
            None => Ok(entries),
        }
    }

    fn refuse_unknown(&self, entries: &[Entry], known: &[&str]) -> Result<(), SiteError> {
        match entries.iter().find(|entry| !known.iter().any(|key| key.eq_ignore_ascii_case(&entry.name))) {
            Some(entry) => Err(self.error(entry, format!("is an unknown key; expected {}", known.join(" or ")))),
            None => Ok(()),
        }
    }

    fn string<'v>(&self, entry: &Entry<'v>) -> Result<&'v str, SiteError> {
        entry.value.as_str().ok_or_else(|| self.error(entry, "must be a string in quotes"))
    }

    fn error(&self, entry: &Entry, problem: impl fmt::Display) -> SiteError {
        self.error_at(Some(entry.offset), format!("{} {problem}", entry.path))
    }

    fn error_at(&self, offset: Option<usize>, message: String) -> SiteError {
        let line = offset.map(|offset| self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1);
        SiteError { place: line.map_or(self.file.to_owned(), |line| format!("{}:{line}", self.file)), message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BROKER: &str = "[qmanagers.QM1]\nurl = 'amqp://mq/%2f'\n";

    fn read(text: &str) -> Result<Site, SiteError> {
        let environment = |name: &str| match name {
            "PW" => Some("hunter2 @/:%41#?&+é${X}".to_owned()),
            "HOST" => Some("db:5433".to_owned()),
            "WHOLE" => Some("mysql://u:hunter2@db/shop".to_owned()),
            _ => None,
        };
        Reader { file: "qrep.toml", text, environment: &environment }.site()
    }

    fn server_url(url: &str) -> Result<SecretUrl, SiteError> {
        Ok(read(&format!("{BROKER}[servers.A]\nurl = '{url}'"))?.servers[0].url.clone())
    }

    #[test]
    fn names_ignore_case_in_a_file_saved_on_windows() {
        let text = "\u{feff}[QManagers.qm1]\nURL = 'amqps://one'\nManagement_Url = 'http://one:15672'\n\
                    [qmanagers.QM2]\nurl = 'amqp://two'\n\
                    [SERVERS.b]\nurl = 'mysql://b/shop'\nQMANAGER = 'qm2'\n\
                    [servers.a]\nurl = 'postgres://a/shop'\nqmanager = 'Qm1'";
        let site = read(&text.replace('\n', "\r\n")).unwrap();
        let pairs: Vec<_> = site.servers().iter().map(|server| (&*server.name, &*server.qmanager.name)).collect();
        assert_eq!(pairs, [("A", "QM1"), ("B", "QM2")]);
        assert_eq!(site.server("b").unwrap().url.scheme().unwrap(), "mysql");
        assert!(site.qmanager("qm1").unwrap().management_url.is_some());
        assert_eq!(
            site.server("C").unwrap_err().to_string(),
            "qrep.toml: there is no server C; the site file has A, B"
        );
    }

    #[test]
    fn variables_expand_and_passwords_stay_hidden() {
        let encoded = "hunter2%20%40%2F%3A%2541%23%3F%26%2B%C3%A9%24%7BX%7D";
        for (template, exposed, shown) in [
            ("pg://u:${PW}@${HOST}/d", &*format!("pg://u:{encoded}@db:5433/d"), "pg://u:***@db:5433/d"),
            ("pg://db/d?password=${PW}", &format!("pg://db/d?password={encoded}"), "pg://db/d"),
            ("${WHOLE}", "mysql://u:hunter2@db/shop", "mysql://u:***@db/shop"),
            ("pg://u:a@b$c@db/%2f", "pg://u:a%40b$c@db/%2f", "pg://u:***@db/%2f"),
        ] {
            let url = server_url(template).unwrap();
            assert_eq!([url.expose().unwrap(), &url.to_string(), &format!("{url:?}")], [exposed, shown, shown]);
        }
    }

    #[test]
    fn an_unset_variable_fails_only_on_use() {
        for (template, scheme) in [("pg://u:${UNSET}@db/d", Some("pg")), ("${UNSET}", None)] {
            let url = server_url(template).unwrap();
            let error = url.expose().unwrap_err().to_string();
            assert!(error.starts_with("qrep.toml:4: servers.A.url uses the environment variable UNSET"), "{error}");
            assert_eq!(url.scheme().ok(), scheme);
        }
    }

    #[test]
    fn errors_give_the_line_and_never_a_password() {
        for (rest, want) in [
            ("", "qrep.toml: there are no servers"),
            ("[servers.A]", ":3: servers.A has no url"),
            ("[server.A]", ":3: server is an unknown key; expected servers or qmanagers"),
            ("[servers]\nA = 'pg://u:hunter2@db'", ":4: servers.A must be a table"),
            ("[servers.a]\n[Servers.A]", ":4: Servers.A differs from servers.a only in letter case"),
            ("[servers.A]\npassword = 'hunter2'", ":4: servers.A.password is an unknown key"),
            ("[servers.A]\nurl = ['hunter2']", ":4: servers.A.url must be a string"),
            ("[servers.A]\nurl = pg://u:hunter2@db", ":4: not valid TOML"),
            ("[servers.A]\nurl = \"pg://u:\\hunter2@db", ":4: not valid TOML"),
            ("[servers.A]\nurl = 'pg://u:hunter2/x@db'", ":4: servers.A.url is not a valid URL"),
            ("[servers.A]\nurl = 'pg://u:1/hunter2@db'", ":4: servers.A.url is not a valid URL"),
            ("[servers.A]\nurl = 'u:hunter2@db'", ":4: servers.A.url is not a valid URL"),
            ("[servers.A]\nurl = 'pg://u:${hunter2@db'", ":4: servers.A.url has a malformed variable"),
            ("[servers.A]\nurl = 'pg://db'\nqmanager = 'QM2'", ":5: there is no qmanager QM2; the site file has QM1"),
            ("[servers.A]\nurl = 'pg://db'\nqmanager = 'amqp://u:hunter2@mq'", ":5: there is no qmanager"),
            ("[servers.A]\nurl = 'pg://db'\n[qmanagers.B]\nurl = 'amqp://b'", ":3: servers.A must name one of"),
            ("[qmanagers.B]\nurl = 'http://u:${UNSET}@b'", ":4: qmanagers.B.url must start with amqp:// or amqps://"),
        ] {
            let error = read(&format!("{BROKER}{rest}")).unwrap_err();
            assert!(error.to_string().contains(want) && !format!("{error:?}").contains("hunter2"), "{rest}: {error}");
        }
        assert!(read("[servers.A]\nurl = 'pg://db'").unwrap_err().to_string().contains(":1: servers.A needs a broker"));
        assert!(Site::load("no/such.toml").unwrap_err().to_string().starts_with("no/such.toml: cannot read"));
    }
}
