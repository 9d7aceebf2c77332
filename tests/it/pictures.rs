//! Read on pictures: what comes back is what the model's API accepts.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{ImageFormat, RgbImage};

use crate::support::*;

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP];

fn encoded(picture: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    picture.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}

fn stripes(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| [(x % 4 * 60) as u8, (y % 8 * 30) as u8, 0].into())
}

/// The size of the picture in a result, and the length of its Base64.
fn shown(reply: &Value) -> ((u32, u32), usize) {
    let source = &reply["content"][0]["source"];
    let data = source["data"].as_str().unwrap();
    let format = ImageFormat::from_mime_type(source["media_type"].as_str().unwrap()).unwrap();
    let picture = image::load_from_memory_with_format(&STANDARD.decode(data).unwrap(), format);
    (picture.unwrap().into_rgb8().dimensions(), data.len())
}

in_both_isolations!(
    fn a_picture_comes_back_as_it_is_unless_it_is_cut_off(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        for format in FORMATS {
            let bytes = encoded(&stripes(64, 64), format);
            world.write("picture", &bytes);
            let source = json!({"type": "base64", "media_type": format.to_mime_type(), "data": STANDARD.encode(&bytes)});
            assert_eq!(
                cell.read("picture").ok()["content"],
                json!([{"type": "image", "source": source}])
            );
            for length in [12, bytes.len() / 2, bytes.len() - 8] {
                world.write("picture", &bytes[..length]);
                cell.read("picture").fails("cut off");
            }
        }
    }

    fn a_picture_that_is_too_tall_is_scaled_down(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        for format in FORMATS {
            world.write("picture", encoded(&stripes(9, 9000), format));
            let reply = cell.read("picture").ok();
            assert_eq!(shown(&reply).0, (8, 8000));
            assert_has(
                reply["content"][1].to_string(),
                "9 x 9000 pixels. This is a copy of 8 x 8000",
            );
        }
    }
);

as_both!(
    fn a_picture_of_too_many_bytes_is_sent_in_fewer(world: &World) {
        let mut state = 1_u32;
        let noise = RgbImage::from_fn(1130, 1130, |_, _| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let [red, green, blue, _] = (state ^ (state >> 15)).to_be_bytes();
            [red, green, blue].into()
        });
        world.write("noise.png", encoded(&noise, ImageFormat::Png));
        let ((width, height), length) = shown(&world.cell().read("noise.png").ok());
        assert!(width == height && (900..1130).contains(&width) && length <= 5_000_000, "{width}");
    }

    fn a_damaged_picture_and_a_bomb_are_refused_with_the_reason(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 60}}));
        let mut damaged = encoded(&stripes(64, 64), ImageFormat::Png);
        damaged[60..70].fill(0xff);
        world.write("damaged.png", damaged);
        cell.read("damaged.png").fails("damaged");
        let mut bomb = encoded(&stripes(4, 4), ImageFormat::Gif);
        bomb[6..10].fill(0xff);
        world.write("bomb.gif", bomb);
        cell.read("bomb.gif").fails("65535 x 65535");
    }
);
