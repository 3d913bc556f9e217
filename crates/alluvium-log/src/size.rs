//! Sizes as people write them, in properties, settings and options.

/// A positive number of bytes, such as `512M`, `1.5gb` or `64 KiB`. As in Spark, units are powers
/// of 1024, however they are spelt.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match &text[number.len()..] {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return None,
    };
    let bytes = match number.trim_end().parse::<u64>() {
        Ok(whole) => whole.checked_mul(unit)?,
        Err(_) => {
            let bytes = number.trim_end().parse::<f64>().ok()? * unit as f64;
            (1.0..u64::MAX as f64)
                .contains(&bytes)
                .then_some(bytes as u64)?
        }
    };
    (bytes > 0).then_some(bytes)
}

/// Whether other engines can parse `text` as a size too. They accept `128mb`, but neither `1.5gb`
/// nor `128MiB`.
pub(crate) fn is_portable_size(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_digit() || " bkmgt".contains(c.to_ascii_lowercase());
    text.chars().all(is_plain) && parse_size(text).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_is_binary() {
        for text in [
            "1536k",
            "1536 KB",
            " 1536KiB ",
            "1.5m",
            "1572864",
            "1572864b",
        ] {
            assert_eq!(parse_size(text), Some(3 << 19), "{text}");
        }
    }

    #[test]
    fn nothing_else_is_a_size() {
        for text in [
            "",
            "0",
            "0.1",
            "-1g",
            "g",
            "1x",
            "1,5g",
            "inf",
            "nan",
            "99999999999t",
            "1e30",
        ] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn a_table_keeps_only_what_other_engines_read() {
        assert!(is_portable_size("128 MB"));
        assert!(!is_portable_size("1.5gb") && !is_portable_size("128MiB"));
    }
}
