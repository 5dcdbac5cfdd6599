//! Tokens and passwords for HTTP servers.

use base64::Engine;
use url::Url;

#[derive(Clone)]
pub enum Credential {
    Token(String),
    Password { user: String, password: String },
}

impl Credential {
    /// The `Authorization` header for `url`, from the longest prefix that it starts with.
    pub fn header(credentials: &[(Url, Self)], url: &Url) -> Option<http::HeaderValue> {
        let matching = credentials.iter().filter(|(prefix, _)| url.as_str().starts_with(prefix.as_str()));
        let text = match &matching.max_by_key(|(prefix, _)| prefix.as_str().len())?.1 {
            Self::Token(token) => format!("Bearer {token}"),
            Self::Password { user, password } => {
                format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
            }
        };
        let mut value = http::HeaderValue::from_str(&text).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub fn take_from(url: &mut Url) -> Option<Self> {
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = decode(url.username());
        let password = decode(url.password().unwrap_or_default());
        url.set_username("").and(url.set_password(None)).ok()?;
        (!user.is_empty() || !password.is_empty()).then_some(Self::Password { user, password })
    }
}
