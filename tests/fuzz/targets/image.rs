//! No input file causes a panic in flybridge code, and the image prepared for a model is decodable.
#![no_main]

use flybridge::image;
use flybridge::image::{Detail, EncodedImage, Source, View};

libfuzzer_sys::fuzz_target!(init: install_panic_hook(), |input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let Ok(prepared) = prepare_image(input.into()) else {
        return;
    };
    let signature: &[u8] = if prepared.mime == "image/png" {
        b"\x89PNG"
    } else {
        b"\xff\xd8\xff"
    };
    assert!(prepared.bytes.starts_with(signature));
    assert_eq!(prepare_image(prepared.bytes).unwrap().note, None);
}

fn prepare_image(file: Vec<u8>) -> Result<EncodedImage, String> {
    let source = Source::new(file);
    let view = View::from_detail(Detail::Low);
    let decoded = image::open_source(&source)?.decode(view)?;
    image::encode_view(&decoded, &source, view)
}

/// Ignores panics in third-party decoders, which become errors. A panic in flybridge aborts.
fn install_panic_hook() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_in_dependency = panic
            .location()
            .is_some_and(|location| location.file().contains("/registry/src/"));
        if !is_in_dependency {
            abort(panic);
        }
    }));
}
