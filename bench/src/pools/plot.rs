//! Draws the sweep: a row for each workload, with throughput, latency and CPU against size.

use std::path::Path;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::Outcome;
use super::sweep::{Curve, Point};

type Line = (fn(&Point) -> f64, RGBColor);

const MAIN: RGBColor = RGBColor(0, 92, 175);
const SECOND: RGBColor = RGBColor(120, 120, 120);
const ADVICE: RGBColor = RGBColor(213, 94, 0);

pub fn draw(curves: &[Curve], path: &Path) -> Outcome {
    let page = SVGBackend::new(path, (960, 200 * curves.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (curve, row) in curves.iter().zip(page.split_evenly((curves.len(), 3)).chunks(3)) {
        let axis_max =
            |of: fn(&Point) -> f64| curve.points.iter().map(of).fold(0.0, f64::max) * 1.1;
        let throughput: Line = (|point| point.throughput, MAIN);
        let cpu: Line = (|point| point.cores_used, MAIN);
        let latency: [Line; 2] = [(|point| point.response, MAIN), (|point| point.service, SECOND)];
        let slowest = axis_max(latency[0].0).max(100.0);
        panel(&row[0], curve, "jobs a second", 0.0..axis_max(throughput.0), &[throughput])?;
        panel(&row[1], curve, "p99, ms", (1.0..slowest).log_scale(), &latency)?;
        panel(&row[2], curve, "cores used", 0.0..axis_max(cpu.0).max(1.0), &[cpu])?;
    }
    Ok(page.present()?)
}

fn panel<Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>>(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    curve: &Curve,
    what: &str,
    heights: Y,
    lines: &[Line],
) -> Outcome {
    let largest = curve.points.last().map_or(1, |point| point.threads) as f64;
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{}: {what}", curve.workload.name), ("sans-serif", 16))
        .margin(8)
        .margin_right(14)
        .x_label_area_size(32)
        .y_label_area_size(40)
        .build_cartesian_2d((1.0..largest).log_scale().base(2.0), heights)?;
    let plain = |value: &f64| ((value * 100.0).round() / 100.0).to_string();
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(RGBColor(230, 230, 230))
        .y_labels(5)
        .x_desc("threads")
        .label_style(("sans-serif", 13))
        .x_label_formatter(&plain)
        .y_label_formatter(&plain)
        .draw()?;
    let (advised, heights) = (curve.advised as f64, chart.y_range());
    let marker = [(advised, heights.start), (advised, heights.end)];
    chart.draw_series(LineSeries::new(marker, ADVICE.stroke_width(2)))?;
    let label = Text::new(
        format!("advised: {advised}"),
        (5, -14),
        ("sans-serif", 13).into_font().color(&ADVICE),
    );
    chart.draw_series([EmptyElement::at(marker[0]) + label])?;
    for (value, colour) in lines {
        let points = curve.points.iter().map(|point| (point.threads as f64, value(point)));
        chart
            .draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(2))?;
    }
    Ok(())
}
