//! Hashes and encodings. A value that is not bytes is taken as its text.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_NO_PAD, URL_SAFE_PAD_INDIFFERENT};
use md5::Md5;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256, Sha512};

use super::call::{Call, Outcome, Stop, expected, fail};
use super::{Function, Prepared, function};
use crate::expr::{EvalError, convert};
use crate::model::url;
use crate::model::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function(&["md5"], "value", |call| Ok(hex::encode(Md5::digest(call.bytes(0)?)).into())),
    function(&["sha256"], "value", |call| Ok(hex::encode(Sha256::digest(call.bytes(0)?)).into())),
    function(&["sha512"], "value", |call| Ok(hex::encode(Sha512::digest(call.bytes(0)?)).into())),
    function(&["hash"], "value", |call| {
        let mut key = Vec::new();
        call.value(0)?.write_key(&mut key);
        Ok(Value::Int((xxhash_rust::xxh3::xxh3_64(&key) >> 1) as i64))
    }),
    function(&["encode"], "value, encoding", encode).prepared_by(|call| encoding(call).map(|_| Prepared::Nothing)),
    function(&["decode"], "text, encoding", decode).prepared_by(|call| encoding(call).map(|_| Prepared::Nothing)),
    function(&["convert_from"], "bytes, charset", |call| {
        utf8_only(call)?;
        Ok(Value::Text(convert::any_text(call.value(0)?)?))
    })
    .prepared_by(utf8_only),
    function(&["convert_to"], "text, charset", |call| {
        utf8_only(call)?;
        Ok(Value::Bytes(call.bytes(0)?))
    })
    .prepared_by(utf8_only),
    function(&["to_hex"], "number", |call| Ok(format!("{:x}", call.integer(0)?).into())),
    function(&["url_encode"], "text", url_encode),
    function(&["url_decode"], "text", url_decode),
];

enum Encoding {
    Hex,
    Base64,
    Base64Url,
}

fn encoding(call: &Call<'_, '_>) -> Result<Encoding, Stop> {
    match &*call.text(1)? {
        name if name.eq_ignore_ascii_case("hex") => Ok(Encoding::Hex),
        name if name.eq_ignore_ascii_case("base64") => Ok(Encoding::Base64),
        name if name.eq_ignore_ascii_case("base64url") => Ok(Encoding::Base64Url),
        name => expected("'hex', 'base64' or 'base64url'", name),
    }
}

fn utf8_only(call: &Call<'_, '_>) -> Result<Prepared, Stop> {
    match &*call.text(1)? {
        name if name.eq_ignore_ascii_case("utf8") || name.eq_ignore_ascii_case("utf-8") => Ok(Prepared::Nothing),
        name => expected("'UTF8'", name),
    }
}

pub fn decode_hex(text: &str) -> Result<Vec<u8>, EvalError> {
    hex::decode(text).map_err(|_| EvalError::new("the text is not pairs of hexadecimal digits"))
}

fn encode<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let bytes = call.bytes(0)?;
    Ok(Value::from(match encoding(call)? {
        Encoding::Hex => hex::encode(bytes),
        Encoding::Base64 => STANDARD.encode(bytes),
        Encoding::Base64Url => URL_SAFE_NO_PAD.encode(bytes),
    }))
}

fn decode<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let text = call.text(0)?.replace(['\n', '\r', ' '], "");
    let decoded = match encoding(call)? {
        Encoding::Hex => Ok(decode_hex(&text)?),
        Encoding::Base64 => STANDARD_PAD_INDIFFERENT.decode(text),
        Encoding::Base64Url => URL_SAFE_PAD_INDIFFERENT.decode(text),
    };
    decoded.map_or_else(|_| fail("the text is not base64"), |bytes| Ok(Value::Bytes(bytes.into())))
}

fn url_encode<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let bytes = call.bytes(0)?;
    EvalError::check_size(url::escape(&bytes).map(str::len).sum())?;
    Ok(url::escape(&bytes).collect::<String>().into())
}

fn url_decode<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let bytes = percent_decode_str(&call.text(0)?.replace('+', " ")).collect();
    String::from_utf8(bytes).map_or_else(|_| fail("the decoded text is not UTF-8"), |text| Ok(text.into()))
}
