//! Runs the Rust in the README and under `docs/` as doctests.
//!
//! The pages lie outside every published package, so no published crate can include them.

#![forbid(unsafe_code)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../", $path))]
        struct $name;
    )*};
}

pages! {
    Readme: "README.md",
    GettingStarted: "docs/getting-started.md",
}
