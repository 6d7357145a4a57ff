use super::*;

/// Each crate is its name, its directory and its root file. The first is the executable's.
fn of_crates(setting: &[&str], crates: &[(&str, &str, &str)]) -> OwnCode {
    let mut crates = crates.iter().map(|&(name, directory, root)| Crate {
        name: name.into(),
        directory: directory.into(),
        root: Some(join(directory, root)),
    });
    let setting = Vec::from_iter(setting.iter().map(|it| it.to_string()));
    OwnCode::with_lines(&setting, (crates.next().unwrap(), crates), false, String::new)
}

fn with_workspace(root: &str, setting: &[&str]) -> OwnCode {
    of_crates(setting, &[("shop", root, "src/main.rs")])
}

#[test]
fn own_code_is_the_workspace_wherever_it_lies() {
    let installed = "/home/a/.cargo/registry/src/index-1/shop-1.0.0";
    for root in ["/build/shop", "/", "", "shop", "/home/a", installed] {
        let own = with_workspace(root, &[]);
        let includes = |file| own.includes(Some(&join(root, file)), None, true);
        for file in [
            "cart/src/lib.rs",
            "src/vendor/mod.rs",
            "src/external/a.rs",
            "api-2/src/a.rs",
            "crates/registry/src/db/pool.rs",
            "crates/vendor/src/lib.rs",
            "external/src/main.rs",
        ] {
            assert!(includes(file), "{root} {file}");
            assert_eq!(own.shorten(&join(root, file)), file);
        }
        for (file, shown) in [
            ("vendor/mio/src/lib.rs", "vendor/mio/src/lib.rs"),
            ("rust/third_party/mio/src/lib.rs", "rust/third_party/mio/src/lib.rs"),
            ("deps/md-5-0.10.1/src/lib.rs", "md-5-0.10.1/src/lib.rs"),
            ("deps/a-1.0.0-rc.1/deps/a-1.0.0-rc.1/src/lib.rs", "a-1.0.0-rc.1/src/lib.rs"),
            ("external/crates__mio-1.0.0/src/lib.rs", "mio-1.0.0/src/lib.rs"),
            ("external/mio/src/lib.rs", "external/mio/src/lib.rs"),
            ("bazel-out/k8-opt/bin/a.rs", "bazel-out/k8-opt/bin/a.rs"),
            ("git/db-0123456789abcdef/0f3e1d2/src/a.rs", "db-0123456789abcdef/0f3e1d2/src/a.rs"),
            ("/home/a/.cargo/registry/src/index-1/mio-1.0.0/src/lib.rs", "mio-1.0.0/src/lib.rs"),
            ("/rustc/abc/library/std/src/thread.rs", "library/std/src/thread.rs"),
        ] {
            assert!(!includes(file), "{root} {file}");
            assert_eq!(own.shorten(&join(root, file)), shown);
        }
    }
}

#[test]
fn a_vendored_crate_is_known_by_where_it_was_compiled_whatever_that_is_called() {
    let crates = [
        ("shop", "/shop", "src/main.rs"),
        ("cart", "/shop", "crates/cart/src/lib.rs"),
        ("mio", "/shop/offline/mio", "src/lib.rs"),
    ];
    let own = of_crates(&[], &crates);
    let files = ["crates/cart", "offline/mio", "offline/only_generic"];
    let files = files.map(|package| format!("/shop/{package}/src/lib.rs"));
    assert_eq!(files.map(|file| own.includes(Some(&file), None, true)), [true, false, false]);
}

#[test]
fn where_crates_have_one_path_only_the_executables_is_sure_until_the_setting_says_more() {
    let crates =
        [("shop", "", "src/main.rs"), ("cart", "", "src/lib.rs"), ("db", "", "src/lib.rs")];
    for (setting, expected) in
        [(&[][..], ["own", "doubt", "doubt"]), (&[".", "cart"], ["own", "own", "not"])]
    {
        let own = of_crates(setting, &crates);
        let judge = |path| match own.includes(Some("src/lib.rs"), Some(path), true) {
            true => "own",
            false if own.is_in_doubt(Some("src/lib.rs"), Some(path), true) => "doubt",
            false => "not",
        };
        assert_eq!(["shop::pay", "cart::add", "db::query"].map(judge), expected);
    }
}

#[test]
fn without_lines_a_dependency_is_known_by_its_panic_messages() {
    let constants = b"\0/c/registry/src/index-1/md-5-0.10.1/src/lib.rs\0cart/src/lib.rs\0/c/git/checkouts/my-db-0123456789abcdef/0f3e1d2/src/a.rs\0external/crates__zip-1.0.0/src/lib.rs\0";
    let own = OwnCode::without_lines(&[], [&constants[..]].into_iter(), String::new);
    let includes = |path| own.includes(None, Some(path), true);
    assert!(includes("cart::add") && includes("<u8 as cart::Price>::price"));
    for foreign in [
        "md5::compress",
        "my_db::open",
        "zip::read",
        "<md5::Md5 as cart::Price>::price",
        "core::ptr::drop_in_place<cart::A>",
        "read",
    ] {
        assert!(!includes(foreign), "{foreign}");
    }
}

#[test]
fn without_lines_or_any_dependencys_path_only_the_crate_with_main_is_sure() {
    let constants = b"\0src/lib.rs\0/rust/deps/gimli-0.32.0/src/lib.rs\0";
    let own = OwnCode::without_lines(&[], [&constants[..]].into_iter(), || "shop".into());
    assert!(own.includes(None, Some("shop::pay"), true));
    assert!(!own.includes(None, Some("db::query"), true));
    assert!(own.is_in_doubt(None, Some("db::query"), true));
}

#[test]
fn a_relative_path_is_a_directory_of_the_workspace_and_of_nothing_else() {
    let foreign = [
        "/rustc/abc/library/core/src/ptr/mod.rs",
        "/rust/deps/hashbrown-0.15.0/src/map.rs",
        "/shop/.cargo/registry/src/i/mio-1.0.0/src/lib.rs",
        "/c/git/checkouts/db-12ab/0f3e1d2/crates/pool/src/lib.rs",
        "/shop/vendor/mio/src/lib.rs",
        "/usr/src/lib/zlib/deflate.c",
    ];
    for directory in ["src", "crates", "core", "library", "lib"] {
        for entry in [directory.into(), format!("./{directory}"), format!("{directory}/")] {
            let own = with_workspace("/shop", &[&entry]);
            let includes = |file: &str| own.includes(Some(file), Some("a::b"), true);
            assert!(includes(&format!("/shop/{directory}/cart/mod.rs")), "{entry}");
            assert!(!includes("/shop/tools/main.rs"), "{entry}");
            assert_eq!(foreign.into_iter().find(|file| includes(file)), None, "{entry}");
            assert!(!own.includes(None, Some("core::mem::drop"), true), "{entry}");
            assert!(!own.includes(Some("src/deflate.c"), None, false), "{entry}");
        }
    }
}

#[test]
fn the_setting_takes_crates_and_paths() {
    let own = with_workspace("/shop", &["Serde-Json", "crates/pay"]);
    let includes = |file| own.includes(Some(file), None, true);
    assert!(includes("/c/registry/src/i/serde_json-1.0.1/src/de.rs"));
    assert!(includes("/shop/crates/pay/src/lib.rs") && !includes("/shop/cart/src/lib.rs"));

    let own = with_workspace("/shop", &[WORKSPACE, "mio"]);
    let includes = |file| own.includes(Some(file), None, true);
    assert!(
        includes("/shop/cart/src/lib.rs") && includes("/c/registry/src/i/mio-1.0.0/src/lib.rs")
    );
    assert!(!includes("/rustc/abc/library/std/src/thread.rs"));
}
