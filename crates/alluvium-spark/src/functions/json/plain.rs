//! Shortcuts of the parser, for JSON without any of its rarer spellings.

/// A value that is spelled in the commonest way. Unlike a [`Json`], it is cheap to pass on.
pub(super) enum Plain<'a> {
    String(&'a str),
    Integer(&'a str),
    Real(&'a str),
}

/// A name and a value without escapes, sign or exponent, and the text after them. Most members are such,
/// and are read faster here than by the whole grammar.
#[inline(always)]
pub(super) fn plain_member(text: &str) -> Option<(&str, Plain<'_>, &str)> {
    let bytes = text.as_bytes();
    let past_space = |at: usize| at + usize::from(bytes.get(at) == Some(&b' '));
    let past_digits = |at: usize| {
        at + bytes[at..]
            .iter()
            .take_while(|b| b.is_ascii_digit())
            .count()
    };
    let name_start = past_space(0);
    let colon = past_plain_string(bytes, name_start)?;
    let name = &text[name_start + 1..colon - 1];
    let start = (bytes.get(colon) == Some(&b':')).then(|| past_space(colon + 1))?;
    if let Some(end) = past_plain_string(bytes, start) {
        return Some((name, Plain::String(&text[start + 1..end - 1]), &text[end..]));
    }
    let point = past_digits(start);
    if point == start || (bytes[start] == b'0' && point > start + 1) {
        return None;
    }
    let (value, end) = match bytes.get(point..point + 2) {
        Some([b'.', b'0'..=b'9']) => {
            let end = past_digits(point + 1);
            (Plain::Real(&text[start..end]), end)
        }
        _ => (Plain::Integer(&text[start..point]), point),
    };
    matches!(bytes.get(end), Some(b',' | b'}')).then(|| (name, value, &text[end..]))
}

#[inline(always)]
fn past_plain_string(bytes: &[u8], start: usize) -> Option<usize> {
    let inside = bytes[start..].strip_prefix(b"\"")?;
    let length = plain_length(inside, b'"')?;
    (inside[length] == b'"').then_some(start + length + 2)
}

/// The place of the first quote, backslash or control character, looking at eight bytes at a time.
#[inline(always)]
pub(super) fn plain_length(bytes: &[u8], quote: u8) -> Option<usize> {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word;
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words
        .iter()
        .map(|word| u64::from_le_bytes(*word))
        .enumerate()
    {
        let found = below(word ^ each(quote), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
        if found & each(0x80) != 0 {
            return Some(index * 8 + (found & each(0x80)).trailing_zeros() as usize / 8);
        }
    }
    let place = rest
        .iter()
        .position(|b| *b == quote || *b == b'\\' || *b < b' ');
    Some(words.len() * 8 + place?)
}
