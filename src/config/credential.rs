//! Tokens and passwords for HTTP servers.

use base64::Engine;
use url::Url;

use crate::base::Result;

#[derive(Clone)]
pub enum Credential {
    Token(String),
    Password { user: String, password: String },
}

impl Credential {
    /// The `Authorization` header for `url`, from the longest prefix that it starts with.
    pub fn header(credentials: &[(Url, Self)], url: &Url) -> Result<Option<http::HeaderValue>> {
        let matching = credentials.iter().filter(|(prefix, _)| url.as_str().starts_with(prefix.as_str()));
        let Some((prefix, credential)) = matching.max_by_key(|(prefix, _)| prefix.as_str().len()) else {
            return Ok(None);
        };
        // A secret that was read from a file often keeps the end of its line.
        let text = match credential {
            Self::Token(token) => format!("Bearer {}", token.trim()),
            Self::Password { user, password } => {
                let pair = format!("{user}:{}", password.trim_end_matches(['\r', '\n']));
                format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair))
            }
        };
        let mut value = http::HeaderValue::from_str(&text).map_err(|_| {
            invalid!("the token for {} has a line break or a control character in it", prefix.authority())
                .help("correct it under [credentials] in your cudabuild configuration, or in the variable named there")
        })?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    pub fn take_from(url: &mut Url) -> Option<Self> {
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = decode(url.username());
        let password = decode(url.password().unwrap_or_default());
        url.set_username("").and(url.set_password(None)).ok()?;
        (!user.is_empty() || !password.is_empty()).then_some(Self::Password { user, password })
    }
}
