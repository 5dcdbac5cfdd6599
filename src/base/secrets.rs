//! Keeps the credentials that a URL may hold out of messages and of files that get committed.

use std::collections::BTreeSet;
use std::sync::Mutex;

use percent_encoding::percent_decode_str;
use url::Url;

use super::guard;

const MASK: &str = "***";
/// The parts of a mirror's path that are known not to be tokens.
const ORDINARY: [&str; 14] = [
    "",
    "api",
    "artifactory",
    "compute",
    "conda",
    "conda-forge",
    "crates",
    "index",
    "nvidia",
    "pypi",
    "repository",
    "simple",
    "t",
    "whl",
];
/// How the names of query parameters that hold a credential end.
const SECRET_PARAMETERS: [&str; 9] =
    ["token", "sig", "signature", "password", "secret", "credential", "apikey", "api_key", "api-key"];

static HIDDEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// An index of torch's has a directory for each CUDA, as in `cu126`.
fn is_ordinary(part: &str) -> bool {
    ORDINARY.contains(&part) || part.strip_prefix("cu").is_some_and(|cuda| cuda.parse::<u16>().is_ok())
}

/// For an address from the user's own settings. Servers take tokens at any place in a path, and nothing tells a token
/// from a name. One that is given as a login may come back in the paths of links.
pub fn hide_path(url: &Url) {
    if url.scheme() != "file" {
        let login = [url.username(), url.password().unwrap_or_default()];
        guard(&HIDDEN).extend(url.path().split('/').chain(login).filter(|part| !is_ordinary(part)).map(decoded));
    }
}

fn is_hidden(part: &str) -> bool {
    guard(&HIDDEN).contains(&decoded(part))
}

pub fn has_hidden_path(url: &Url) -> bool {
    url.scheme() != "file" && url.path().split('/').any(is_hidden)
}

/// Whether a URL has a password, a token as its user, or a signature.
pub fn has_credential(url: &Url) -> bool {
    let is_secret = |name: &str| SECRET_PARAMETERS.iter().any(|end| name.to_lowercase().ends_with(end));
    url.password().is_some()
        || url.scheme().contains("http") && !url.username().is_empty()
        || url.query_pairs().any(|(name, _)| is_secret(&name))
}

/// `rest` is what follows `://`.
fn masked_address(is_web: bool, rest: &str) -> String {
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    // A password with a bare `/` ends the authority early.
    let is_cut = authority.rsplit_once(':').is_some_and(|(_, port)| !port.bytes().all(|byte| byte.is_ascii_digit()));
    let at = authority.rfind('@').or_else(|| rest.rfind('@').filter(|_| is_cut));
    let (user, rest) = match at.filter(|at| is_web || rest[..*at].contains(':')) {
        Some(at) => (format!("{MASK}@"), &rest[at + 1..]),
        None => (String::new(), rest),
    };
    if !is_web {
        return user + rest;
    }
    let (place, query) = rest.split_once('?').map_or((rest, String::new()), |(place, _)| (place, format!("?{MASK}")));
    let parts = Vec::from_iter(place.split('/').map(|part| if is_hidden(part) { MASK } else { part }));
    format!("{user}{}{query}", parts.join("/"))
}

/// The text, with the users, passwords, queries and hidden paths of its URLs masked.
pub fn masked(text: &str) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("://") {
        let word = after.split(|c: char| c.is_whitespace() || "\"`<>\u{1b}".contains(c)).next().unwrap_or_default();
        let address = word.trim_end_matches(['.', ',', ':', ';', ')', ']', '}', '\'']);
        let is_web = ["http", "https"].iter().any(|scheme| before.to_ascii_lowercase().ends_with(scheme));
        done.extend([before, "://", &masked_address(is_web, address)]);
        rest = &after[address.len()..];
    }
    done + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_secret_stays() {
        let text = "see https://example.org:8080/a@1/b, 'ssh://git@example.org/c' or s3://BUCKET/PATH?region=NAME.";
        assert_eq!(masked(text), text);
    }

    #[test]
    fn a_login_is_hidden_where_a_link_repeats_it() {
        hide_path(&"https://Ylogin:@example.org/simple/".parse().unwrap());
        assert!(has_hidden_path(&"https://example.org/Ylogin/a.whl".parse().unwrap()));
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_token_is_masked_wherever_a_url_has_it(token in "Z[A-Za-z0-9_=+-]{8,20}", before in "[ ('\"é]?", after in "[ )'\",:]?") {
            hide_path(&format!("https://example.org/{token}/simple/").parse().unwrap());
            for form in ["https://$@h/", "grpc://me:$@h", "http://me:a/$@h/x", "https://h/x?key=$", "https://h/$", "HTTPS://h/t/$/x"] {
                let said = masked(&format!("a{before}{}{after} b", form.replace('$', &token)));
                assert!(!said.contains(&token) && said.contains(MASK) && said.ends_with(&format!("{after} b")), "{said}");
            }
        }
    }
}
