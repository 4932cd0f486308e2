//! A step's totals over time, in bounded space however long it runs.

use drover_model::TrafficPoint;
use drover_model::limits::TRAFFIC_POINTS;

/// The points are running totals, so dropping one loses detail and never a byte.
pub fn add(points: &mut Vec<TrafficPoint>, mut point: TrafficPoint) {
    point.at = points.last().map_or(point.at, |last| last.at.max(point.at));
    let is_same =
        |other: &TrafficPoint| (other.sent, other.received) == (point.sent, point.received);
    if points.last_chunk::<2>().is_some_and(|last| last.iter().all(is_same)) {
        points.pop();
    }
    points.push(point);
    if points.len() > TRAFFIC_POINTS {
        let gap_without = |&index: &usize| points[index + 1].at.millis_since(points[index - 1].at);
        if let Some(most_crowded) = (1..points.len() - 1).min_by_key(gap_without) {
            points.remove(most_crowded);
        }
    }
}
