//! The built-in page. Its files are served as they are written, and need nothing from elsewhere.

use super::reply::Reply;

macro_rules! files {
    ($($content_type:literal: $($name:literal)*;)*) => {
        &[$($((concat!("/page/", $name), $content_type, include_str!($name)),)*)*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "theme.css" "views.css";
    "text/javascript; charset=utf-8":
        "app.js" "detail.js" "dom.js" "flame.js" "format.js" "overview.js" "parts.js" "pools.js"
        "stack.js" "threads.js" "timeline.js";
};

pub fn file(path: &str) -> Option<Reply> {
    if path == "/" {
        return Some(Reply::new("text/html; charset=utf-8", include_str!("index.html")));
    }
    let &(_, content_type, text) = FILES.iter().find(|file| file.0 == path)?;
    Some(Reply::new(content_type, text))
}
