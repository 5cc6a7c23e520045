//! Names as Prometheus needs them, by statsd_exporter's rule.

/// Each character outside `[a-zA-Z0-9_]` becomes `_`, a run of dashes one `_`, and a leading digit
/// gets a `_` before it.
pub fn sanitise(name: &str) -> String {
    let replace = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'_' };
    let mut clean: Vec<u8> = name.bytes().map(replace).collect();
    if !name.is_ascii() || name.contains("--") {
        let is_repeat = |at: usize| at > 0 && name.as_bytes()[at - 1..=at] == *b"--";
        let mut is_kept = (0..).map(|at| name.is_char_boundary(at) && !is_repeat(at));
        clean.retain(|_| is_kept.next() == Some(true));
    }
    if clean.first().is_some_and(u8::is_ascii_digit) {
        clean.insert(0, b'_');
    }
    String::from_utf8(clean).expect("it is ASCII")
}

/// Whether [`sanitise`] leaves it as it is.
pub fn is_sanitised(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
