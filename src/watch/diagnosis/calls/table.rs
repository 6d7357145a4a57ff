//! The calls that are known to block. `docs/calls.md` says how to add one.
//!
//! The crate `c` stands for C functions. Where a package and its crate differ in name, both are here.

use super::row::Row;
use crate::record::Cause::{File, Network, Process};

pub const SLEEP: &str = "await the runtime's sleep instead of sleeping the thread";
pub const FILE: &str = "do file I/O on a worker pool, with spawn_blocking";
pub const SOCKET: &str =
    "use an async socket or client, or call the blocking one with spawn_blocking";
pub const PIPE: &str =
    "write through a queue to another thread, or use the pipe as an async descriptor";
pub const CHILD: &str =
    "run the child and wait for it with spawn_blocking, or await an async Command";

/// Of the rows that match one frame, the first is taken. So the narrower of two comes first.
pub static ROWS: &[Row] = &[
    // Waiting for other threads.
    Row::new(
        "await the future: block_on runs a second executor on this thread, and stops every task of the first",
        "futures_executor futures_lite:block_on pollster async_io:block_on async_std:block_on,blocking
         async_global_executor:block_on smol:block_on tokio:block_on actix_rt:block_on",
    )
    .runs_own_code(),
    Row::new(
        "shut the runtime down with shutdown_background, or keep it: dropping it waits for its threads",
        "tokio::runtime::blocking:shutdown,wait,drop tokio::runtime::runtime:shutdown_timeout",
    )
    .only_waiting()
    .runs_own_code(),
    Row::new(
        "this thread waits for the whole parallel job: start it with rayon::spawn and await a oneshot channel, or use spawn_blocking",
        "rayon rayon_core",
    )
    .runs_own_code(),
    Row::new(
        "run the work with spawn_blocking and await it, instead of joining a thread",
        "std::thread:join,scope std::sys::thread:join crossbeam_utils::thread threadpool:join
         scoped_threadpool c:pthread_join,pthread_clockjoin*",
    )
    .only_waiting()
    .direct()
    .runs_own_code(),
    Row::new(
        "use an async channel, and await the send or the receive",
        "std::sync::mpsc std::sync::mpmc crossbeam_channel flume kanal oneshot
         async_channel:recv_blocking,send_blocking",
    )
    .only_waiting()
    .direct()
    .runs_own_code(),
    // With symbols alone, this is often all that is left of an inlined `block_on`.
    Row::new(
        "await the future or the event: parking the thread, as block_on does, stops every task on it",
        "std::thread:park* crossbeam_utils::sync::parker parking",
    )
    .only_waiting()
    .direct(),
    Row::new(
        "await an async notification, such as a Notify or a channel, instead of blocking the thread",
        "std::sync::poison::condvar std::sys::sync::condvar std::sync::barrier
         parking_lot::condvar crossbeam_utils::sync event_listener:wait*
         c:pthread_cond_*,pthread_barrier_wait,sem_wait,sem_timedwait",
    )
    .only_waiting()
    .direct()
    .runs_own_code(),
    Row::new(
        "another thread is initialising this value: do that before serving, or use an async OnceCell",
        "std::sync::once std::sync::once_lock std::sync::lazy_lock std::sys::sync::once once_cell
         lazy_static parking_lot::once",
    )
    .only_waiting()
    .direct()
    .runs_own_code(),
    Row::new(
        "drop the map's guard before any await, slow work or second look-up: it locks a whole shard",
        "dashmap",
    )
    .only_waiting()
    .runs_own_code(),
    Row::new(
        "keep the critical section short and free of awaits, or use an async lock",
        "std::sync::poison::mutex std::sync::poison::rwlock std::sys::sync::mutex
         std::sys::sync::rwlock lock_api parking_lot c:pthread_mutex_*,pthread_rwlock_*",
    )
    .only_waiting()
    .direct()
    .runs_own_code(),
    Row::new(SLEEP, "std::thread:sleep* std::sys::thread:sleep* spin_sleep c:sleep,usleep,nanosleep,clock_nanosleep")
        .direct(),
    Row::new(
        "keep threads in a pool, as spawn_blocking does, instead of starting one for each piece of work",
        "std::thread:spawn* c:pthread_create",
    )
    .direct()
    .runs_own_code(),
    // Children.
    Row::new(
        "spawn the child with spawn_blocking: spawning waits for its exec, and pre_exec, uid or gid make it a fork, which copies the page tables of the whole process",
        "std::process:spawn std::sys::process:spawn,do_fork,posix_spawn tokio::process:spawn*,output,status
         async_process:spawn,output,status nix::unistd:fork c:fork,Fork,vfork,posix_spawn*",
    )
    .running_is(Process)
    .waiting_is(Process),
    Row::new(
        CHILD,
        "std::process:output,status,wait* std::sys::process:output,wait*,read_output duct subprocess
         xshell::exec cmd_lib c:system,popen,pclose,waitpid,waitid",
    )
    .running_is(Process)
    .waiting_is(Process),
    // The network.
    Row::new(
        "resolve the name with an async resolver, such as tokio::net::lookup_host, or once at the start",
        "std:to_socket_addrs,lookup_host* dns_lookup c:getaddrinfo,getnameinfo,gethostby*,res_*",
    )
    .running_is(Network)
    .waiting_is(Network),
    Row::new(
        "build the client or its TLS configuration once and share it: each new one loads and parses certificates",
        "reqwest::async_impl::client:new,build,default reqwest::blocking::client:new,build,default
         rustls_native_certs rustls_pemfile rustls_pki_types::pem rustls::webpki::anchors
         rustls_platform_verifier:new* hyper_rustls:with_native_roots hyper_tls:new
         native_tls:new,build,from_pkcs* openssl::ssl::connector:builder openssl_probe
         openssl::ssl:set_default_verify_paths,set_ca_file,load_verify_locations
         c:SSL_CTX_set_default_verify_*,SSL_CTX_load_verify_*,X509_STORE_set_default_paths*,X509_STORE_load_*",
    ),
    Row::new(
        "use an async HTTP client, or call the blocking one with spawn_blocking",
        "reqwest::blocking ureq attohttpc minreq curl isahc:send,get,post,put,delete,head
         c:curl_easy_perform",
    )
    .waiting_is(Network),
    Row::new(
        "use an async driver and pool, or make the query with spawn_blocking",
        "postgres mysql mongodb::sync redis::connection redis::cluster memcache oracle odbc_api
         diesel::pg diesel::mysql c:PQ*,mysql_*",
    )
    .waiting_is(Network)
    .runs_own_code(),
    Row::new(
        "take the connection inside spawn_blocking, or use an async pool: this one blocks until a connection is free",
        "r2d2 diesel::r2d2:get",
    )
    .runs_own_code(),
    Row::new(
        "run the query with spawn_blocking, or on a thread that owns the database",
        "rusqlite sqlite diesel duckdb rocksdb sled redb heed lmdb fjall jammdb tantivy
         c:sqlite3_*,rocksdb_*,mdb_*,duckdb_*",
    )
    .runs_own_code(),
    Row::new(
        "use the library's async interface, or call it with spawn_blocking",
        "lettre::transport ssh2 ldap3::sync suppaftp imap zmq kafka amiquip tungstenite
         rdkafka:poll,flush,commit*,fetch_*,init_transactions",
    )
    .only_waiting(),
    Row::new(SOCKET, "std::net std::os::unix::net std::sys::net socket2").only_waiting().direct(),
    // Output.
    Row::new(
        "log less here, or through a writer with its own thread, such as tracing_appender::non_blocking",
        "tracing_core::event tracing:__tracing_log tracing_subscriber tracing_appender tracing_log
         log:log* env_logger fern log4rs flexi_logger simplelog slog:log slog_term slog_json c:syslog",
    ),
    Row::new(
        "read standard input on a thread of its own, or through the runtime's stdin",
        "std::io::stdio:read*,fill_buf,lines",
    ),
    Row::new(
        "print less here, or through a queue to another thread: printing takes a lock and waits for the reader",
        "std::io::stdio c:printf,fprintf,puts",
    ),
    Row::new(PIPE, "std::io::pipe os_pipe").only_waiting().direct(),
    Row::new(
        "capture fewer backtraces, or set RUST_LIB_BACKTRACE=0: printing one reads the binary's debug information",
        "std::backtrace std::backtrace_rs std::sys::backtrace backtrace",
    )
    .runs_own_code(),
    // Files. A read may be of a device that computes, such as /dev/urandom, so it keeps its cause.
    Row::new(
        FILE,
        "std::fs:read,read_exact,read_buf*,read_vectored std::os::unix::fs:read*
         std::sys::fs:read,read_buf,read_vectored,read_at",
    )
    .direct(),
    Row::new(
        "walk the directory on a worker pool, with spawn_blocking",
        "walkdir jwalk ignore::walk glob globwalk fs_extra",
    )
    .running_is(File)
    .runs_own_code(),
    Row::new(
        FILE,
        "std::fs std::sys::fs std::os::unix::fs fs_err fs2 fs4 tempfile rustix::fs
         c:stat,statx,lstat,fstat,fstatat,xstat,lxstat,fxstat*,statfs,statvfs,access,faccessat
         c:open,openat,opendir,fdopendir,readdir*,getdents,closedir,realpath,readlink*
         c:mkdir*,rmdir,unlink*,rename*,fsync,fdatasync,ftruncate,copy_file_range",
    )
    .running_is(File),
    Row::new(
        "read the system's state with spawn_blocking, and refresh only what is needed",
        "sysinfo procfs",
    ),
    Row::new("work on the repository with spawn_blocking", "git2 gix c:git_*").runs_own_code(),
    // Computing in libraries.
    Row::new(
        "hash and verify passwords with spawn_blocking: they are slow by design",
        "argon2 rust_argon2 bcrypt bcrypt_pbkdf scrypt pbkdf2 password_hash password_auth pwhash
         sha_crypt balloon_hash yescrypt ring::pbkdf2 aws_lc_rs::pbkdf2 openssl::pkcs5
         c:crypt,crypt_r,crypto_pwhash*,PKCS5_PBKDF2_*",
    ),
    Row::new(
        "generate keys ahead of need, or with spawn_blocking",
        "rsa::key:new,new_with_exp rsa::algorithms::generate rcgen:generate* openssl:generate*
         aws_lc_rs:generate* ssh_key:random pgp:generate* c:RSA_generate_key*,EVP_PKEY_keygen",
    ),
    Row::new(
        "sign, verify or encrypt with spawn_blocking, and parse each key only once",
        "rsa dsa ecdsa p256 p384 p521 k256 ed25519_dalek secp256k1 jsonwebtoken pgp sequoia_openpgp
         age aead aes aes_gcm chacha20 chacha20poly1305 openssl::sign openssl::symm openssl::rsa",
    )
    .only_running(),
    Row::new(
        "compress and decompress with spawn_blocking, or at a lower level, or once ahead of need",
        "flate2 miniz_oxide zlib_rs libflate libdeflater zopfli zstd zstd_safe ruzstd brotli
         brotli_decompressor bzip2 xz2 liblzma lzma_rs lz4 lz4_flex snap async_compression
         compression_codecs c:deflate,inflate,ZSTD_*,Brotli*,BZ2_*,lzma_code,LZ4_*",
    ),
    Row::new("pack and unpack archives with spawn_blocking", "zip tar sevenz_rust sevenz_rust2"),
    Row::new(
        "compile the pattern once, in a LazyLock or at the start, and not for each request",
        "regex::builders regex:new regex_lite:new,build regex_syntax regex_automata:build*
         fancy_regex:new,build onig:new,with_options pcre2:new,build aho_corasick:new,build
         globset:new,build,compile_matcher ignore::gitignore:new,build,add*",
    )
    .only_running(),
    Row::new(
        "search large texts with spawn_blocking, or limit their size",
        "regex regex_lite regex_automata fancy_regex onig pcre2 aho_corasick",
    )
    .only_running(),
    Row::new(
        "parse or serialise with spawn_blocking, and through a BufReader or a BufWriter if it is a file or a socket",
        "serde_json:from_reader,to_writer* serde_yaml:from_reader,to_writer
         bincode:deserialize_from,serialize_into,decode_from_std_read,encode_into_std_write",
    ),
    Row::new(
        "parse or serialise large documents with spawn_blocking, or limit their size",
        "serde serde_core serde_json simd_json sonic_rs json json5 serde_yaml serde_yaml_ng serde_yml
         serde_norway yaml_rust yaml_rust2 toml toml_edit toml_parser ron csv csv_core quick_xml
         roxmltree xml xml_rs serde_xml_rs bincode postcard rmp_serde ciborium serde_cbor bson borsh
         rkyv prost protobuf apache_avro html5ever scraper lol_html ammonia sqlparser syn
         graphql_parser async_graphql_parser jsonschema base64 hex",
    ),
    Row::new(
        "load the templates or grammars once, at the start, and share them",
        "tera:new,add_raw_template*,add_template_file*,full_reload handlebars:register_template*
         minijinja:add_template* liquid:parse syntect:load_defaults*,load_from_folder",
    ),
    Row::new(
        "render large pages with spawn_blocking, or cache or paginate them",
        "tera handlebars minijinja askama liquid sailfish tinytemplate upon pulldown_cmark comrak
         markdown syntect",
    ),
    Row::new(
        "decode, resize and encode images with spawn_blocking",
        "image imageproc fast_image_resize png oxipng gif tiff jpeg_decoder jpeg_encoder zune_jpeg
         mozjpeg turbojpeg webp image_webp ravif rav1e resvg usvg tiny_skia qrcode plotters libvips",
    ),
    Row::new(
        "read and write documents and media with spawn_blocking",
        "lopdf printpdf pdf_extract pdfium_render typst calamine rust_xlsxwriter umya_spreadsheet
         docx_rs symphonia symphonia_core ffmpeg_next",
    ),
    Row::new(
        "run the model or the query with spawn_blocking, or on a thread of its own",
        "polars polars_core polars_lazy polars_io parquet arrow ndarray nalgebra tokenizers tiktoken_rs
         candle_core candle_nn candle_transformers ort tch tract_core fastembed",
    )
    .runs_own_code(),
    Row::new(
        "run the script on a thread of its own, or with spawn_blocking",
        "pyo3 mlua rlua rhai boa_engine rquickjs_core v8 deno_core wasmtime wasmer wasmi",
    )
    .runs_own_code(),
    Row::new(
        "hash large inputs with spawn_blocking, or in chunks with a yield between them",
        "digest sha1 sha2 sha3 md5 md_5 blake2 blake3 hmac crc crc32fast xxhash_rust twox_hash
         ring::digest aws_lc_rs::digest openssl::hash openssl::sha",
    )
    .only_running()
    .direct(),
    Row::new(
        "compare large texts with spawn_blocking, or limit their size",
        "similar diffy dissimilar strsim fuzzy_matcher",
    ),
    // Computing in the standard library.
    Row::new(
        "sort with spawn_blocking, or keep the data sorted, or select only the items that are needed",
        "alloc::slice:sort*,stable_sort core::slice:sort* core::slice::sort itertools:sorted*
         indexmap:sort* c:qsort*",
    )
    .only_running()
    .direct(),
    Row::new(
        "each release of this lock wakes a thread that waits for it: take it less often, or shard it",
        "std::sys::sync:unlock,read_unlock,write_unlock parking_lot:unlock*",
    )
    .only_running()
    .direct()
    .in_destructor(),
    Row::new(
        "freeing a large structure takes long: move it into spawn_blocking and drop it there",
        "core::ptr:drop_in_place core::mem:drop alloc:drop,drop_slow,clear,truncate
         std::collections:clear hashbrown:drop*,clear c:free,cfree,munmap",
    )
    .only_running()
    .direct()
    .runs_own_code(),
    Row::new(
        "a map that grows moves every entry: make it with_capacity or shard it, or fill it with spawn_blocking",
        "std::collections::hash:insert,entry,extend,from_iter,reserve
         hashbrown:insert,entry,rustc_entry,extend,from_iter,reserve*,resize*
         indexmap:insert*,entry,extend,from_iter,reserve dashmap:insert,entry",
    )
    .only_running()
    .direct()
    .runs_own_code(),
    Row::new(
        "share the data through an Arc instead of copying it, or copy it with spawn_blocking",
        "alloc:clone,to_vec,to_owned std::collections:clone hashbrown:clone* indexmap:clone
         c:memcpy,memmove",
    )
    .only_running()
    .direct(),
    Row::new(
        "allocate less here, by reusing buffers or sizing them once, or move the work to spawn_blocking",
        "c:malloc,calloc,realloc,posix_memalign,aligned_alloc",
    )
    .direct(),
    Row::new(
        "each call goes through the whole list: use a set, a map or a VecDeque, or move the loop to spawn_blocking",
        "core::slice:contains alloc::vec:remove,insert",
    )
    .only_running()
    .direct(),
    Row::new(
        "yield in this loop, or await a timer: it spins on the clock",
        "std::time:now,elapsed std::sys::time std::thread:yield_now c:clock_gettime,sched_yield",
    )
    .only_running()
    .direct(),
    Row::new(
        "slice or split the buffer instead of copying it, or limit its size",
        "bytes:copy_from_slice,extend_from_slice,put_slice,reserve*",
    )
    .only_running()
    .direct(),
    // The linker may merge a socket's methods with a file's, so this row must outrank the one on files.
    Row::new(
        "this socket is always ready, so awaiting it seldom yields: flush once for many small writes, and move large data in chunks",
        "tokio::net:poll_read*,poll_write*,try_read*,try_write* mio::net:read*,write*",
    )
    .only_running(),
    Row::new(
        "a broadcast channel allocates all its capacity at once: make fewer or smaller ones",
        "tokio::sync::broadcast:channel,new",
    )
    .only_running()
    .direct(),
    Row::new(
        "yield in this loop, with yield_now().await: an await that is always ready never lets other tasks run",
        "tokio::sync tokio::time::sleep tokio::time::interval futures_channel async_channel flume",
    )
    .only_running()
    .direct()
    .runs_own_code(),
];

/// Functions that only pass a call on, or that are as much the caller's own work as an operator is.
pub const GLUE: &str = "
    tokio::io::util tokio::io::async_read tokio::io::async_write
    core::array core::cell core::char core::clone core::cmp core::convert core::core_arch core::default
    core::f32 core::f64 core::future core::hint core::intrinsics core::iter core::mem core::num
    core::ops core::option core::panic core::pin core::ptr core::result core::slice::index
    core::slice::iter core::str::iter core::sync core::task core::ub_checks core_arch core:parse
    alloc::alloc alloc::borrow alloc::boxed alloc::raw_vec alloc::rc alloc::sync alloc::vec
    std::f32 std::f64 std::io std::panic std::panicking std::thread::local std::sys::alloc __rustc
    futures_core futures_util itertools tracing::instrument tracing::macros tracing::span:in_scope
    tokio::future tokio::macros tokio::time::timeout tokio::task::task_local loopwatch
    c:memcmp,bcmp,memset";

/// Crates of traits and wrappers, which users meet under the name of the crate that implements them.
pub const FACADES: [&str; 4] = ["aead", "digest", "lock_api", "password_hash"];

/// Functions that users know by what they write to call them.
pub const ALIASES: [(&str, &str); 7] = [
    ("std::io::_print", "println!"),
    ("std::io::_eprint", "eprintln!"),
    ("std::fmt::format", "format!"),
    ("std::mem::drop", "drop"),
    ("std::ptr::drop_in_place", "drop"),
    ("tracing_core::Event::dispatch", "tracing::event!"),
    ("log::log", "log::log!"),
];
