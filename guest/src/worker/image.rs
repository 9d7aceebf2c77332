//! Reads a picture into a block that Anthropic's API accepts. One that it rejects would stay in the
//! conversation, and fail every later request.

use std::io::Cursor;

use base64::Engine;
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use serde_json::json;

use crate::result::{Content, ImageSource, ToolResult};

pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_SIDE: u32 = 8000;
/// This is 5 MB in Base64.
const MAX_SENT_BYTES: usize = 3_750_000;
/// A small file can claim any size, and decoding takes up to eight bytes a pixel.
const MAX_PIXELS: u64 = 100_000_000;
const JPEG_QUALITY: u8 = 85;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("it is larger than {} MiB. Make a smaller copy in Bash, and read that", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("at {0} x {1} it has over {millions} million pixels. Make a smaller copy in Bash, and read that", millions = MAX_PIXELS / 1_000_000)]
    TooManyPixels(u32, u32),
    #[error("it is cut off. If it is still being written, read it again afterwards")]
    CutOff,
    #[error("it is damaged or cut off ({0})")]
    Damaged(#[from] ImageError),
}

pub(super) fn format_of(bytes: &[u8]) -> Option<ImageFormat> {
    image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled)
}

/// The file itself if the API takes it, or else a smaller picture.
pub(super) fn show(bytes: &[u8], format: ImageFormat) -> Result<ToolResult, Unusable> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Unusable::TooLarge);
    }
    if !reaches_its_end(bytes, format) {
        return Err(Unusable::CutOff);
    }
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(Unusable::TooManyPixels(width, height));
    }
    let orientation = decoder.orientation();
    let mut picture = DynamicImage::from_decoder(decoder)?;
    // Of an animation only the first frame has been decoded, so the rest may be cut off.
    let is_whole = format != ImageFormat::Gif || bytes.ends_with(b"\0;");
    if is_whole && width.max(height) <= MAX_SIDE && bytes.len() <= MAX_SENT_BYTES {
        return Ok(block(bytes, format));
    }

    // The copy has no metadata to say which way is up.
    picture.apply_orientation(orientation.unwrap_or(image::metadata::Orientation::NoTransforms));
    let (copy, bytes, format) = shrink(&picture, format)?;
    let mut result = block(&bytes, format);
    result.add_note(&format!(
        "The picture is {} x {} pixels. This is a copy of {} x {}, within what the model's API takes.",
        picture.width(), picture.height(), copy.width(), copy.height()
    ));
    Ok(result)
}

fn block(bytes: &[u8], format: ImageFormat) -> ToolResult {
    let media_type = format.to_mime_type();
    let data = base64::engine::general_purpose::STANDARD.encode(bytes);
    let source = ImageSource { media_type: media_type.into(), data };
    ToolResult::new(Content::Image { source }, json!({ "media_type": media_type }))
}

/// A photograph stays a JPEG. All else becomes a PNG, which keeps text sharp.
fn shrink(
    picture: &DynamicImage,
    source: ImageFormat,
) -> Result<(DynamicImage, Vec<u8>, ImageFormat), ImageError> {
    let format = if source == ImageFormat::Jpeg { source } else { ImageFormat::Png };
    let mut side = picture.width().max(picture.height()).min(MAX_SIDE);
    loop {
        let (copy, mut bytes) = (picture.thumbnail(side, side), Vec::new());
        match format {
            ImageFormat::Jpeg => {
                copy.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
            }
            _ => copy.write_to(Cursor::new(&mut bytes), format)?,
        }
        if bytes.len() <= MAX_SENT_BYTES {
            return Ok((copy, bytes, format));
        }
        // The size goes with the area. A tenth less than that makes another round rare.
        side = (f64::from(side) * (MAX_SENT_BYTES as f64 / bytes.len() as f64).sqrt() * 0.9) as u32;
    }
}

/// The decoders forgive a missing end, and that of JPEG fills it with grey.
fn reaches_its_end(bytes: &[u8], format: ImageFormat) -> bool {
    let holds = |bytes: &[u8], end: &[u8]| memchr::memmem::rfind(bytes, end).is_some();
    match (format, bytes) {
        (ImageFormat::Png, _) => holds(bytes, b"IEND\xae\x42\x60\x82"),
        (ImageFormat::Jpeg, _) => holds(after_jpeg_headers(bytes), b"\xff\xd9"),
        (ImageFormat::WebP, &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
            rest.len() >= u32::from_le_bytes([a, b, c, d]) as usize
        }
        _ => true,
    }
}

/// A header may hold a thumbnail, which has an end marker of its own.
fn after_jpeg_headers(bytes: &[u8]) -> &[u8] {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let &[0xff, marker @ 0xc0..=0xfe, high, low, ..] = rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest
}
