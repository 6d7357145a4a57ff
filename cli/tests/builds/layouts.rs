//! Dependencies whose paths are not where cargo's registry puts them.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::build::build_from;
use crate::run::{Run, run, succeed};

/// A generic function is compiled into its caller's crate, and a plain one into its own.
const DEPENDENCY: &str = "
pub fn generic<T: Into<u64>>(ms: T) { std::thread::sleep(std::time::Duration::from_millis(ms.into())) }
#[inline(never)]
pub fn plain() { generic(150u8); std::hint::black_box(()); }
pub async fn task() { plain() }
";

/// A dependency's name, its directory in the project, and what the compiler calls that directory.
type Layout = (&'static str, &'static str, Option<&'static str>);

/// Line `n + 2` of the program calls dependency `n`. The last one also gets a task of its own.
fn build(name: &str, project_as: Option<&str>, layouts: &[Layout]) -> Command {
    let mut main =
        "fn main() { let runtime = loopwatch::Runtime::builder().loops(1).build().unwrap();\n"
            .to_owned();
    for (name, ..) in layouts {
        main += &format!(
            "runtime.block_on(loopwatch::named({name:?}, async {{ {name}::plain() }})); \
             runtime.block_on(loopwatch::named(\"generic {name}\", async {{ {name}::generic(150u32) }}));\n"
        );
    }
    let last = layouts[layouts.len() - 1].0;
    main += &format!(
        "runtime.block_on(runtime.handle().loops()[0].spawn(loopwatch::named(\"task\", {last}::task()))).unwrap();
         println!(\"[[], {{}}]\", serde_json::to_string(&runtime.watch().report()).unwrap()) }}"
    );
    let flags = |project: &Path| {
        let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
        let mut flags = Vec::from_iter(project_as.map(|to| remap(project, to)));
        flags.extend(layouts.iter().filter_map(|it| Some(remap(&project.join(it.1), it.2?))));
        flags.extend(["-Copt-level=0", "-Cdebuginfo=limited"].map(String::from));
        let libraries = layouts.iter().map(|(name, directory, _)| {
            let (package, library) =
                (project.join(directory), project.join(format!("lib{name}.rlib")));
            fs::create_dir_all(package.join("src")).unwrap();
            fs::write(package.join("src/lib.rs"), DEPENDENCY).unwrap();
            // Bazel runs the compiler in the workspace's root, and cargo in the package's.
            let mut rustc = Command::new("rustc");
            rustc.current_dir(if *name == "bazel" { project } else { &package }).args(&flags);
            rustc.args(["--edition=2024", "--crate-type=rlib", "--crate-name", name]);
            succeed(rustc.arg(package.join("src/lib.rs")).arg("-o").arg(&library));
            format!("--extern={name}={}", library.display())
        });
        [libraries.collect(), flags].concat()
    };
    Command::new(build_from(name, &[("src/main.rs", main)], flags))
}

#[track_caller]
fn assert_callers_are_blamed(run: &Run, layouts: &[Layout], is_sure: bool) {
    for ((name, ..), line) in layouts.iter().zip(2..) {
        for handler in [name.to_string(), format!("generic {name}")] {
            let stall = run.stall(&handler);
            assert_eq!(run.site(&handler).location(), format!("src/main.rs:{line}"), "{stall}");
            assert_eq!(stall.note.is_none(), is_sure, "{stall}");
        }
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_dependency_is_not_blamed_wherever_its_sources_are_said_to_be() {
    let layouts = [
        ("bazel", "external/crates__bazel", None),
        ("vendored", "offline/vendored", None),
        ("git", "a", Some("checkouts/git-0123456789abcdef/0f3e1d2")),
        ("remapped", "b", Some("deps/remapped-1.2.3")),
    ];
    for (name, project_as) in [("layouts", None), ("layouts-relative", Some("."))] {
        let run = run(&mut build(name, project_as, &layouts));
        assert_callers_are_blamed(&run, &layouts, true);
        assert!(run.site("task").location().starts_with("remapped-1.2.3/src/lib.rs:"));
        assert!(run.stall("task").note.as_ref().unwrap().contains("a library's line"));
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn where_every_crate_is_src_lib_rs_none_is_blamed_until_the_setting_names_it() {
    let layouts = [("store", "a", Some("")), ("cart", "b", Some(""))];
    let mut program = build("layouts-nix", Some(""), &layouts);
    let unsure = run(&mut program);
    assert_callers_are_blamed(&unsure, &layouts, false);
    let task = unsure.stall("task");
    assert!(task.site.is_none() && task.note.as_ref().unwrap().contains("LOOPWATCH_OWN_CODE"));

    let told = run(program.env("LOOPWATCH_OWN_CODE", ".,cart"));
    assert_callers_are_blamed(&told, &layouts[..1], true);
    assert!(told.site("task").function.starts_with("cart::"), "{}", told.stall("task"));
}
