//! Gives a client its OAuth tokens. Most clients are never polled, so librdkafka's background thread asks for them.

use std::collections::BTreeMap;

use super::{Error, c_string, sys};

#[derive(Clone)]
pub struct Token {
    pub value: String,
    /// In milliseconds since the epoch.
    pub expires: i64,
    pub principal: String,
    pub extensions: BTreeMap<String, String>,
}

/// Called at the start, and whenever four fifths of a token's time have passed.
pub type Tokens = Box<dyn Fn() -> Result<Token, String> + Send + Sync>;

/// Gives the client a token, or has it ask again in ten seconds.
///
/// # Safety
/// `client` is live.
pub(super) unsafe fn refresh(client: *mut sys::rd_kafka_t, tokens: &Tokens) -> Result<(), String> {
    let outcome = tokens().and_then(|token| {
        let extensions: Vec<_> = token.extensions.iter().flat_map(|(name, value)| [name, value]).collect();
        let extensions: Vec<_> = extensions.into_iter().map(|text| c_string(text)).collect();
        let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let mut error = [0; 256];
        // SAFETY: the call copies every string.
        let code = unsafe {
            sys::rd_kafka_oauthbearer_set_token(
                client,
                c_string(&token.value).as_ptr(),
                token.expires,
                c_string(&token.principal).as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                error.as_mut_ptr(),
                error.len(),
            )
        };
        // Its own words are not used, since they may quote the token.
        Error::check(code).map_err(|_| "the OAuth token is malformed, or has run out".to_owned())
    });
    if let Err(why) = &outcome {
        // SAFETY: as above.
        unsafe { sys::rd_kafka_oauthbearer_set_token_failure(client, c_string(why).as_ptr()) };
    }
    outcome
}
