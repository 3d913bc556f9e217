//! Lower and upper bounds of stored values, and their form in Parquet's statistics.

use parquet::basic::Type as PhysicalType;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

/// The footer keeps more of a string than Delta's statistics do, so those can be cut from it.
const FOOTER_CHARACTERS: usize = 64;
const PAGE_INDEX_CHARACTERS: usize = 32;

/// The least and greatest of some values. NaN is never among them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Bounds {
    /// Integers, dates, timestamps and unscaled decimals.
    Integer(i128, i128),
    Float(f64, f64),
    Text(String, String),
}

impl Bounds {
    /// Widens `bounds` to cover `other`, which bounds the same column.
    pub fn widen(bounds: &mut Option<Self>, other: Self) {
        *bounds = Some(match (bounds.take(), other) {
            (Some(Self::Integer(a, b)), Self::Integer(c, d)) => Self::Integer(a.min(c), b.max(d)),
            (Some(Self::Float(a, b)), Self::Float(c, d)) => Self::Float(a.min(c), b.max(d)),
            (Some(Self::Text(a, b)), Self::Text(c, d)) => Self::Text(a.min(c), b.max(d)),
            (_, other) => other,
        });
    }

    /// Whether neither end lies above that of `next`.
    pub fn precedes(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Integer(a, b), Self::Integer(c, d)) => a <= c && b <= d,
            (Self::Float(a, b), Self::Float(c, d)) => a <= c && b <= d,
            (Self::Text(a, b), Self::Text(c, d)) => a <= c && b <= d,
            _ => false,
        }
    }

    /// Reads the bounds of a column chunk of numbers, decimals or strings.
    pub fn from_statistics(statistics: &Statistics) -> Option<Self> {
        fn ends<T, U>(s: &ValueStatistics<T>, read: impl Fn(&T) -> Option<U>) -> Option<(U, U)> {
            Some((read(s.min_opt()?)?, read(s.max_opt()?)?))
        }
        let integer = |(min, max)| Self::Integer(min, max);
        let float = |(min, max)| Self::Float(min, max);
        let number = |value: f64| (!value.is_nan()).then_some(value);
        match statistics {
            Statistics::Int32(s) => ends(s, |v| Some(i128::from(*v))).map(integer),
            Statistics::Int64(s) => ends(s, |v| Some(i128::from(*v))).map(integer),
            Statistics::FixedLenByteArray(s) => ends(s, |v| from_big_endian(v.data())).map(integer),
            Statistics::Float(s) => ends(s, |v| number(f64::from(*v))).map(float),
            Statistics::Double(s) => ends(s, |v| number(*v)).map(float),
            Statistics::ByteArray(s) => ends(s, |v| v.as_utf8().ok().map(str::to_owned))
                .map(|(min, max)| Self::Text(min, max)),
            Statistics::Boolean(_) | Statistics::Int96(_) => None,
        }
    }

    /// These bounds with strings cut to the length that the page index keeps.
    pub fn for_page_index(&self) -> Self {
        self.cut(PAGE_INDEX_CHARACTERS)
    }

    fn cut(&self, characters: usize) -> Self {
        match self {
            Self::Text(min, max) => Self::Text(
                cut_minimum(min, characters).to_owned(),
                cut_maximum(max, characters).unwrap_or_else(|| max.clone()),
            ),
            other => other.clone(),
        }
    }

    /// The statistics of a column chunk whose values have these `bounds`.
    pub fn to_statistics(
        bounds: Option<&Self>,
        column: &ColumnDescriptor,
        nulls: u64,
    ) -> Statistics {
        let signed = column.sort_order().is_signed();
        fn typed<T>(ends: Option<[T; 2]>, nulls: u64, signed: bool) -> ValueStatistics<T> {
            let (min, max) = ends.map(|[min, max]| (min, max)).unzip();
            ValueStatistics::new(min, max, None, Some(nulls), false)
                .with_backwards_compatible_min_max(signed)
        }
        let (mut integers, mut floats, mut texts) = (None, None, None);
        let mut exact = [true; 2];
        match bounds {
            Some(Self::Integer(min, max)) => integers = Some([*min, *max]),
            // The format wants a zero bound to cover both zeros.
            Some(Self::Float(min, max)) => floats = Some([-(0.0 - min), max + 0.0]),
            Some(whole @ Self::Text(min, max)) => {
                if let Self::Text(low, high) = whole.cut(FOOTER_CHARACTERS) {
                    exact = [low == *min, high == *max];
                    texts = Some([low, high].map(|text| ByteArray::from(text.into_bytes())));
                }
            }
            None => {}
        }
        match column.physical_type() {
            PhysicalType::INT32 => {
                typed(integers.map(|e| e.map(|v| v as i32)), nulls, signed).into()
            }
            PhysicalType::INT64 => {
                typed(integers.map(|e| e.map(|v| v as i64)), nulls, signed).into()
            }
            PhysicalType::FLOAT => typed(floats.map(|e| e.map(|v| v as f32)), nulls, signed).into(),
            PhysicalType::DOUBLE => typed(floats, nulls, signed).into(),
            PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                let start = 16 - column.type_length() as usize;
                let fixed = |v: i128| FixedLenByteArray::from(v.to_be_bytes()[start..].to_vec());
                typed(integers.map(|e| e.map(fixed)), nulls, false).into()
            }
            _ => {
                let present = texts.is_some();
                typed(texts, nulls, false)
                    .with_min_is_exact(present && exact[0])
                    .with_max_is_exact(present && exact[1])
                    .into()
            }
        }
    }
}

fn from_big_endian(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
    wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// A prefix of at most `characters`, which sorts no later than `text`.
pub(crate) fn cut_minimum(text: &str, characters: usize) -> &str {
    let end = text.char_indices().nth(characters);
    end.map_or(text, |(end, _)| &text[..end])
}

/// A string of about `characters` that sorts no earlier than `text`: a prefix, then a character
/// above the next one. There is none if the prefix is followed by too many greatest characters.
pub(crate) fn cut_maximum(text: &str, characters: usize) -> Option<String> {
    let rest = &text[cut_minimum(text, characters).len()..];
    let Some((offset, next)) = rest.char_indices().find(|(_, c)| *c != char::MAX) else {
        return (rest.len() <= 4 * characters).then(|| text.to_owned());
    };
    let prefix = &text[..text.len() - rest.len() + offset];
    let above = if next < '\u{7f}' { '\u{7f}' } else { char::MAX };
    (offset <= 4 * characters).then(|| format!("{prefix}{above}"))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn cut_strings_still_bound_the_whole() {
        let alphabet = ['a', '\u{7e}', '\u{7f}', 'é', '\u{10fffe}', char::MAX];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let text: String = (0..random.random_range(0..9))
                .filter_map(|_| alphabet.choose(&mut random))
                .collect();
            assert!(cut_minimum(&text, 3) <= text.as_str());
            assert!(cut_maximum(&text, 3).is_none_or(|max| max >= text));
        }
        assert_eq!(cut_maximum("abc", 3).unwrap(), "abc");
        assert_eq!(cut_maximum("abcd", 3).unwrap(), "abc\u{7f}");
        assert_eq!(cut_maximum("abcé", 3).unwrap(), "abc\u{10ffff}");
        assert_eq!(cut_maximum(&"\u{10ffff}".repeat(20), 3), None);
    }

    #[test]
    fn short_decimals_extend_their_sign() {
        assert_eq!(from_big_endian(&[0xff, 0x38]), Some(-200));
        assert_eq!(from_big_endian(&[0x00, 0xc8]), Some(200));
        assert_eq!(from_big_endian(&[0; 17]), None);
    }
}
