//! Users' own graphs: their results, and their turns.

use ggml_safe::gguf::GgufWriter;
use ggml_safe::graph::{Network, Node, Packed, Pool, RopeStyle, Sliding};
use ggml_safe::{DType, MIB, Resident, Result};

use crate::support::{Models, builder, card, difference, gpu};

type Operation = for<'b, 'g> fn(Node<'b, 'g>, Node<'b, 'g>) -> Result<Node<'b, 'g>>;

#[test]
fn operations_give_the_values_worked_out_by_hand() {
    const PADDED: Sliding = Sliding { stride: 2, padding: 1, dilation: 1 };
    // x has the rows [1, 2, 3] and [4, 5, 6], and y is [1, 0, -1].
    let cases: [(Operation, &[f32]); 15] = [
        (|x, y| x.add(y)?.sub(x), &[1.0, 0.0, -1.0, 1.0, 0.0, -1.0]),
        (|x, y| x.mul(y)?.relu(), &[1.0, 0.0, 0.0, 4.0, 0.0, 0.0]),
        (|x, y| x.matmul(y), &[-2.0, -2.0]),
        (|x, _| x.transpose(), &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
        (|x, _| x.reshape(&[1, 3, 2])?.permute([2, 0, 1, 3]), &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
        (|x, _| x.slice(0, 1..3)?.sum_rows(), &[5.0, 11.0]),
        (|x, y| x.slice(1, 1..2)?.concat(y, 0), &[4.0, 5.0, 6.0, 1.0, 0.0, -1.0]),
        (|_, y| y.softmax(), &[0.66524, 0.24473, 0.09003]),
        (|x, _| x.slice(1, 0..1)?.layer_norm(0.0), &[-1.22474, 0.0, 1.22474]),
        (|x, y| x.layer_norm(0.0)?.mul(y)?.add(y), &[-0.22474, 0.0, -2.22474, -0.22474, 0.0, -2.22474]),
        (|_, y| y.rms_norm(0.0)?.scale(2.0), &[2.44949, 0.0, -2.44949]),
        (|_, y| y.gelu()?.add(y.silu()?), &[1.5724, 0.0, -0.4276]),
        (|x, y| y.conv1d(x.reshape(&[3, 1, 2])?, PADDED), &[-2.0, 2.0, -5.0, 5.0]),
        (|x, _| x.conv2d(x, [Sliding::default(); 2]), &[91.0]),
        (
            |x, _| x.pool2d(Pool::Mean, [2, 2], [1, 1])?.concat(x.pool2d(Pool::Max, [2, 2], [1, 1])?, 0),
            &[3.0, 4.0, 5.0, 6.0],
        ),
    ];
    let network = Network::new(&gpu(), "cases");
    for (index, (operation, expected)) in cases.into_iter().enumerate() {
        let buffer = network
            .buffer(&[("x", DType::F32, &[3, 2]), ("y", DType::F32, &[3]), ("out", DType::F32, &[expected.len()])])
            .unwrap();
        let [x, y, out] = ["x", "y", "out"].map(|name| buffer.tensor::<f32>(name).unwrap());
        x.write(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).and(y.write(&[1.0, 0.0, -1.0])).unwrap();
        let graph =
            network.graph(|graph| operation(graph.read(&x)?, graph.read(&y)?)?.reshape(&[expected.len()])?.store(&out));
        graph.unwrap().run().unwrap();
        assert!(difference(expected, &out.read()) < 2e-3, "case {index}: {:?}", out.read());
    }
}

#[test]
fn weights_from_a_file_are_looked_up_rotated_and_compared() {
    let (network, folder) = (Network::new(&gpu(), "lookup"), tempfile::tempdir().unwrap());
    let (path, mut file) = (folder.path().join("weights.gguf"), GgufWriter::new());
    file.add_tensor("table", DType::Q8_0, &[32, 2]).unwrap();
    let table: Vec<_> = (0..64).map(|index| f32::from(index == 0 || index == 32)).collect();
    file.write(&path, |tensor| tensor.dtype.quantize(&table)).unwrap();

    let table = network.load(&path).unwrap().tensor::<Packed>("table").unwrap();
    let buffer = network.buffer(&[("at", DType::I32, &[2]), ("best", DType::I32, &[2])]).unwrap();
    let [at, best] = ["at", "best"].map(|name| buffer.tensor::<i32>(name).unwrap());
    at.write(&[0, 1]).unwrap();
    // Turning the first pair by one radian moves most of it into its second value.
    for (style, second) in [(RopeStyle::Adjacent, 1), (RopeStyle::Halves, 16)] {
        let graph = network.graph(|graph| {
            graph
                .read(&table)?
                .rows(&at)?
                .reshape(&[32, 1, 2])?
                .rope(&at, 10_000.0, style)?
                .reshape(&[32, 2])?
                .argmax()?
                .store(&best)
        });
        graph.unwrap().run().unwrap();
        assert_eq!(best.read(), [0, second]);
    }
}

#[test]
fn a_graph_takes_turns_beside_the_engines_and_keeps_its_state() {
    const COUNT: usize = 2 * MIB as usize;
    let models = Models::toys();
    let (expected, budget) = models.reference(true);
    let mut pair = models.load(builder().budget(budget).build().unwrap());
    let network = Network::new(&pair.gpu, "counter");
    let buffer = network.buffer(&[("total", DType::F32, &[COUNT]), ("step", DType::F32, &[1])]).unwrap();
    let [total, step] = ["total", "step"].map(|name| buffer.tensor::<f32>(name).unwrap());
    let mut graph = network.graph(|graph| graph.read(&total)?.add(graph.read(&step)?)?.store(&total)).unwrap();

    for (expected, turn) in expected.iter().zip(1..) {
        step.write(&[turn as f32]).and_then(|()| graph.run()).unwrap();
        assert_eq!(&pair.exchange(turn).unwrap(), expected);
        // State leaves last, and on CUDA the toys' scratch makes room enough.
        assert!(network.footprint().resident < 4 * COUNT as u64 || pair.gpu.simulator().is_none());
    }
    pair.gpu.release().unwrap();
    let snapshot = buffer.snapshot();
    assert!(total.read() == vec![6.0; COUNT] && !card::is_awake(&pair.gpu));
    graph.run().and_then(|()| buffer.restore(&snapshot)).and_then(|()| graph.run()).unwrap();
    assert!(total.read() == vec![9.0; COUNT]);
}
