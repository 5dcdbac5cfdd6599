//! Sizes as users write them.

/// `K`, `M`, `G` and `T` are powers of 1024, with or without `B` or `iB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let power =
        ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'));
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    number
        .zip(power)
        .map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64)
        .ok_or("write a size as in 500M or 20G".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_unit_is_a_power_of_1024(number in 0..4096u64, power in 0..5usize, end in "|B|iB") {
            let text = format!("{number}{}{end}", ["", "K", "m", " G", "T"][power]);
            assert_eq!(parse_size(&text), Ok(number << (10 * power)), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "G", "-1G", "1X", "inf", "1e9", "1G 2M"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
