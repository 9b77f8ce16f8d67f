//! Every redirect target round-trips through formatting and parsing, and a reference without a host
//! keeps the base origin.
//!
//! The input is a base URL, then a redirect location.
#![no_main]

use flybridge::codec::url::Url;
use flybridge_fuzz::split_arguments;

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let [base, location] = split_arguments(input).map(String::from_utf8_lossy);
    let Ok(base) = Url::parse(&base) else {
        return;
    };
    check_round_trip(&base);
    let Ok(target) = base.join(&location) else {
        return;
    };
    check_round_trip(&target);
    if !location.contains("//") {
        assert_eq!(target.get_origin(), base.get_origin(), "{location:?}");
    }
}

fn check_round_trip(url: &Url) {
    let formatted = url.as_uri().to_string();
    assert!(!formatted.contains([' ', '\r', '\n']), "{formatted:?}");
    assert_eq!(
        Url::parse(&formatted).unwrap().get_origin(),
        url.get_origin()
    );
    assert!(
        !url.get_origin().contains('@'),
        "the origin of {formatted:?} contains credentials"
    );
}
