//! Parsing, serialising, rendering and compressing.

use std::io::Write;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use sha2::{Digest, Sha512};

use super::{Product, Result};

pub async fn import_json(body: Arc<[u8]>) -> Result<Vec<Product>> {
    let products: Vec<Product> = serde_json::from_slice(&body)?;
    if products.is_empty() {
        return Err("there is nothing to import".into());
    }
    Ok(products)
}

pub async fn export_json(products: Arc<[Product]>) -> Result<Vec<u8>> {
    let mut body = serde_json::to_vec_pretty(&*products)?;
    body.push(b'\n');
    Ok(body)
}

pub async fn import_prices(body: Arc<[u8]>) -> Result<u64> {
    let mut reader = csv::Reader::from_reader(&*body);
    let mut total = 0;
    for row in reader.deserialize() {
        let product: Product = row?;
        total += product.cents;
    }
    Ok(total)
}

#[derive(Deserialize)]
pub struct Settings {
    featured: Vec<Product>,
}

pub async fn reload_settings(text: String) -> Result<Settings> {
    let settings: Settings = toml::from_str(&text)?;
    if settings.featured.is_empty() {
        return Err("no product is featured".into());
    }
    Ok(settings)
}

pub async fn price_list(templates: Arc<minijinja::Environment<'_>>, rows: usize) -> Result<String> {
    let template = templates.get_template("prices.html")?;
    let context = minijinja::context! { rows };
    let page = template.render(context)?;
    Ok(page)
}

pub async fn download(body: Arc<[u8]>) -> Result<Vec<u8>> {
    if body.len() < 256 { Ok(body.to_vec()) } else { gzip(&body) }
}

fn gzip(body: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(body)?;
    Ok(encoder.finish()?)
}

pub async fn serve_script(script: Arc<[u8]>) -> Result<Vec<u8>> {
    let params = brotli::enc::BrotliEncoderParams { quality: 10, ..Default::default() };
    let mut body = Vec::new();
    brotli::BrotliCompress(&mut &*script, &mut body, &params)?;
    Ok(body)
}

pub const CHART_WIDTH: usize = 512;

pub async fn sales_chart(pixels: Arc<[u8]>) -> Result<Vec<u8>> {
    let (mut image, height) = (Vec::new(), pixels.len() / CHART_WIDTH);
    let mut encoder = png::Encoder::new(&mut image, CHART_WIDTH as u32, height as u32);
    encoder.set_compression(png::Compression::Best);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(image)
}

pub async fn upload(body: Arc<[u8]>) -> Result<String> {
    let digest = Sha512::digest(&body);
    Ok(format!("\"{digest:x}\""))
}
