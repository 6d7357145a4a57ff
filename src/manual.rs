//! Has `cargo test --doc` compile the examples in the README and the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    calls: "docs/calls.md",
    channels: "docs/channels.md",
    getting_started: "docs/getting-started.md",
    http: "docs/http.md",
    locks: "docs/locks.md",
    operating: "docs/operating.md",
    pool_sizing: "docs/pool-sizing.md",
    pools: "docs/pools.md",
    runtime: "docs/runtime.md",
    stalls: "docs/stalls.md",
    testing: "docs/testing.md",
    tokio: "docs/tokio.md",
}
