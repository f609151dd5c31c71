"""Small models with loops over data, and the rules that must solve each. Their data are few, so the prior samples well."""

from typing import NamedTuple

DATA = {
    "xs": [-1.0, 0.5, 2.0, 1.0],
    "ys": [0.3, 0.9, 2.1, 0.7],
    "gaps": [0.4, None, 1.1, 0.2],
    "counts": [2, 0, 3, 1],
    "groups": [1, 0, 1, 1],
    "labels": ["b", "a", "b", "c"],
    "coins": [True, False, True, True],
    "rows": [[1.0, -1.0], [1.0, 0.5], [1.0, 2.0], [1.0, 1.0]],
}


class Plated(NamedTuple):
    body: str
    rules: str  # the last one that is applied

    @property
    def text(self):
        return f"(defquery q [{' '.join(self.data)}] {self.body})"

    @property
    def data(self):
        words = self.body.translate(str.maketrans("()[]", "    ")).split()
        return {name: column for name, column in DATA.items() if name in words}


def each(pattern, columns, form):
    return f"(doseq [[{pattern}] (map vector {columns})] {form})"


NOISE = "s (sample (uniform-continuous 0.7 1.5))"
LINE = "a (sample (normal 0.5 1)) b (sample (normal 0 1))"
REGRESSION, KALMAN, POOL = "linear regression", "Kalman smoother", "sufficient statistics"

LOGS = "working in logs"
MODELS = {
    "line": Plated(f"(let [{LINE} {NOISE}] {each('x y', 'xs ys', '(observe (normal (+ a (* b (- x 1))) s) y)')} [a b s])", REGRESSION),
    "a whole sequence": Plated("(let [rate (sample (half-normal 2))] (observe (poisson rate) counts) rate)", POOL),
    "residuals": Plated(f"(let [{LINE}] {each('x y', 'xs ys', '(observe (normal 0 1) (- y a (/ (* b x) 2)))')} [a b])", REGRESSION),
    "weighted rows": Plated(f"(let [{LINE} {NOISE}] {each('x y', 'xs ys', '(observe (normal (- a (* b x)) (* s (+ 1 y))) y)')} [a b])", REGRESSION),
    "missing rows": Plated(f"(let [{LINE}] {each('x y', 'xs gaps', '(when y (observe (normal (if (pos? x) a b) 1) y))')} [a b])", REGRESSION),
    "a slope that is not normal": Plated(f"(let [a (sample (normal 0 1)) b (sample (laplace 0 1))] {each('x y', 'xs ys', '(observe (normal (+ a (* b x)) 1) y)')} [a b])", REGRESSION),
    "a product of normals": Plated(f"(let [{LINE} c (sample (normal 0 1))] {each('x y', 'xs ys', '(observe (normal (+ c (* a b x)) 1) y)')} [a b c])", REGRESSION),
    "inner products": Plated(f"(let [w (vec (repeatedly 2 #(sample (normal 0 1)))) {NOISE}] {each('row y', 'rows ys', '(observe (normal (reduce + (map * w row)) s) y)')} w)", REGRESSION),
    "a normal vector": Plated("(let [w (sample (mvn [0 1] [[1 0.5] [0.5 1]]))] (map (fn [m y] (observe (normal m 1) y)) (mmul rows w) ys) w)", REGRESSION),
    "independent entries": Plated(f"(let [w (sample (mvn [0 1] [[1 0.5] [0.5 1]])) {NOISE}] (observe (mvn (mmul (mapv (fn [y] [1 (* y y)]) ys) w) (mul (* s s) (identity-matrix (count ys)))) ys) w)", REGRESSION),
    "normal-gamma": Plated(f"(let [s (/ 1 (sqrt (sample (gamma 6 5)))) a (sample (normal 1 (* 2 s)))] {each('x y', 'xs ys', '(observe (normal (* a x) s) y)')} [a s])", "gamma-normal"),
    "inverse-gamma": Plated("(let [v (sample (inverse-gamma 8 6))] (doseq [y ys] (observe (normal 1 (sqrt v)) y)) v)", "gamma-normal"),
    "groups": Plated(f"(let [m (sample (normal 1 1)) {NOISE} effect (mem (fn [k] (sample (normal m s))))] {each('k y', 'labels ys', '(observe (normal (effect k) 1) y)')} [m s (effect (first labels)) (effect :new)])", REGRESSION),
    "non-centred slopes": Plated(f"(let [{LINE} {NOISE} z (vec (repeatedly 3 #(sample (normal 0 1)))) u (vec (repeatedly 3 #(sample (normal a 0.5))))] {each('g x y', 'groups xs ys', '(observe (normal (+ (nth u g) (* (+ b (* s (nth z g))) x)) 1.5) y)')} [a b z u])", REGRESSION),
    "crossed groups": Plated(f"(let [{NOISE} u (vec (repeatedly 2 #(sample (normal 0 s)))) v (vec (repeatedly 4 #(sample (normal 0 1))))] {each('g k y', 'groups counts ys', '(observe (normal (+ (u g) (v k)) 1) y)')} [u v])", REGRESSION),
    "group-by": Plated("(into {} (for [[k members] (group-by first (map vector labels ys))] (let [e (sample (normal 0 1))] (doseq [[_ y] members] (observe (normal e 1) y)) [k e])))", REGRESSION),
    "walk": Plated(f"(let [{NOISE}] (vec (reductions (fn [x y] (let [x (sample (normal (+ 0.1 (* 0.8 x)) s))] (when y (observe (normal x 1) y)) x)) (sample (normal 0 1)) gaps)))", KALMAN),
    "trend": Plated("(let [drift (sample (normal 0 0.5))] (conj (reduce (fn [[level slope] y] (let [slope (sample (normal slope 0.3)) level (sample (normal (+ level slope drift) 0.5))] (observe (normal level 1) y) [level slope])) [0 0] ys) drift))", KALMAN),
    "a reading before the step": Plated("(reduce (fn [x y] (observe (normal (* 2 x) 1.5) y) (sample (normal x 0.5))) (sample (normal 0 1)) ys)", KALMAN),
    "a first draw of its own": Plated("(let [x (mem (fn x [t] (if (zero? t) (sample (normal 1 1)) (sample (normal (x (dec t)) 0.5)))))] (dotimes [t (count ys)] (observe (normal (x t) 1) (nth ys t))) (x 0))", KALMAN),
    "coin": Plated("(let [p (sample (uniform-continuous 0 1))] (doseq [c coins] (observe (flip 1.0) (= c (sample (flip p))))) p)", "beta-binomial"),
    "complement": Plated("(let [p (sample (beta 2 3))] (doseq [g groups] (observe (discrete [p (- 1 p)]) g)) p)", "beta-binomial"),
    "waits": Plated("(let [p (sample (beta 2 3))] (doseq [k counts] (observe (geometric p) k)) p)", "beta-negative-binomial"),
    "times": Plated(f"(let [r (sample (exponential 1))] {each('k y', 'counts ys', '(observe (gamma 2 (* r (inc k))) y)')} r)", "gamma-exponential"),
    "any prior": Plated(f"(let [r (sample (half-normal 2))] {each('k y', 'counts ys', '(observe (poisson (* r y)) k)')} r)", POOL),
    "pumps": Plated(f"(let [{NOISE}] (mapv (fn [k y] (let [r (sample (gamma 2 s))] (when y (observe (poisson (* r y)) k)) r)) counts gaps))", "gamma-poisson"),
    "rates by group": Plated(f"(let [ps (vec (repeatedly 3 #(sample (beta 2 2))))] {each('g k', 'groups counts', '(observe (binomial 4 (nth ps g)) k)')} ps)", "beta-binomial"),
    "cases": Plated(f"(let [a (sample (gamma 2 1)) b (sample (gamma 2 1))] {each('c k', 'coins counts', '(observe (if c (poisson a) (poisson b)) k)')} [a b])", "gamma-poisson"),
    "categories": Plated(f"(let [ps (vec (repeatedly 2 #(sample (dirichlet [1 2 1 1]))))] {each('g k', 'groups counts', '(observe (discrete (ps g)) k)')} ps)", "dirichlet-multinomial"),
    "change point": Plated("(let [k (sample (uniform-discrete -1 6)) a (sample (gamma 2 1)) b (sample (gamma 2 1))] (dotimes [t (count counts)] (observe (poisson (if (<= t k) a b)) (nth counts t))) [k a b])", "enumeration"),
    "split": Plated("(let [k (sample (uniform-discrete 0 6)) a (sample (gamma 2 1)) [early late] (split-at k counts)] (doseq [n early] (observe (poisson a) n)) (doseq [n late] (observe (poisson 1) n)) [k a])", "enumeration"),
    "mixture": Plated("(let [m (sample (normal 1 1))] (doseq [y ys] (observe (normal (nth [m 0 2] (sample (discrete [2 1 1]))) 1) y)) m)", "a mixture"),
    "labels": Plated("(let [m (sample (normal 1 1))] (mapv (fn [y] (let [z (sample (bernoulli 0.3))] (observe (normal (* z m) 1) y) z)) ys))", "enumeration"),
    "chain": Plated("(reduce (fn [zs y] (let [z (sample (bernoulli (if (= 1 (peek zs)) 0.8 0.3)))] (observe (normal z 1) y) (conj zs z))) [] ys)", "the forward algorithm"),
    "a walk that is read in a second loop": Plated(f"(let [path (reductions (fn [x _] (sample (normal x 0.5))) (sample (normal 1 1)) (rest ys))] {each('x y', 'path ys', '(observe (normal x 1) y)')} path)", KALMAN),
    "an iterated walk": Plated(f"(let [path (take (count ys) (iterate #(sample (normal (* 0.9 %) 1)) 0.5))] {each('x y', 'path ys', '(observe (normal x 1) y)')} path)", KALMAN),
    "a walk of vectors": Plated(f"(let [{NOISE}] (reductions (fn [x row] (let [x (sample (mvn (add (mmul [[1 0.5] [0 0.9]] x) 0.1) [[0.5 0.1] [0.1 0.3]]))] (observe (mvn x [[(* 2 s) 0.5] [0.5 2]]) row) x)) (sample (mvn [1 0] [[1 0] [0 1]])) rows))", KALMAN),
    "a vector that is read in part": Plated("(reduce (fn [x y] (when y (observe (normal (- (first x) (dot [0.5 1] x)) 1) y)) (sample (mvn [(+ (nth x 0) (nth x 1)) (+ 0.2 (* 0.5 (nth x 1)))] [[0.5 0] [0 0.3]]))) [0 1] gaps)", KALMAN),
    "a vector mean": Plated("(let [m (sample (mvn [0 1] [[1 0] [0 1]]))] (doseq [row rows] (observe (mvn m [[2 1] [1 3]]) row)) m)", REGRESSION),
    "Horner's rule": Plated(f"(let [w (repeatedly 3 #(sample (normal 0 0.5)))] {each('x y', 'xs ys', '(observe (normal (reduce #(+ (* %1 x) %2) w) 1) y)')} w)", REGRESSION),
    "a change of level": Plated("(let [k (sample (uniform-discrete -1 6)) a (sample (normal 0 1)) b (sample (normal 1 1))] (dotimes [t (count ys)] (observe (normal (if (< t k) a b) 0.7) (nth ys t))) [k a b])", "enumeration"),
    "a change of slope": Plated(f"(let [k (sample (uniform-discrete 0 5)) {LINE} {NOISE}] (dotimes [t (count ys)] (observe (normal (+ a (if (>= t k) (* b (nth xs t)) 0)) s) (nth ys t))) [k a b s])", "enumeration"),
    "censored times": Plated(f"(let [r (sample (gamma 2 1))] {each('c y', 'coins ys', '(if c (observe (exponential r) y) (observe (flip (exp (- (* r y)))) true))')} r)", "gamma-exponential, gamma-poisson"),
    "inflated zeros": Plated("(let [p (sample (beta 2 2)) r (sample (gamma 2 1))] (doseq [k counts] (if (sample (flip p)) (observe (flip 1.0) (= k 0)) (observe (poisson r) k))) [p r])", "enumeration"),
    "words by class": Plated(f"(let [ps (vec (repeatedly 2 #(sample (dirichlet [1 2 1 1]))))] {each('g k', 'groups counts', '(doseq [w (range k)] (observe (discrete (ps g)) w))')} ps)", "dirichlet-multinomial"),
    "a chain that is read before it steps": Plated("(loop [z (sample (flip 0.3)) left ys zs []] (if (empty? left) zs (do (observe (normal (if z 1 0) 1) (first left)) (recur (sample (flip (if z 0.8 0.3))) (rest left) (conj zs z)))))", "the forward algorithm"),
    "unequal spreads": Plated(f"(let [m (vec (repeatedly 3 #(sample (normal 1 1)))) s (vec (repeatedly 3 #(sample (uniform-continuous 0.7 1.5))))] {each('g y', 'groups ys', '(observe (normal (m g) (s g)) y)')} [m s])", POOL),
    "an unknown shape": Plated("(let [a (sample (half-normal 3)) b (sample (half-normal 3))] (doseq [y ys] (observe (gamma a b) y)) [a b])", POOL),
    "repeated counts": Plated("(let [r (sample (gamma 4 1)) p (sample (beta 4 2))] (doseq [g groups] (observe (negative-binomial r p) g)) [r p])", POOL),
    "a logistic link": Plated(f"(let [{LINE}] {each('x c', 'xs coins', '(observe (flip (/ 1 (+ 1 (exp (- (+ a (* b x))))))) c)')} [a b])", LOGS),
    "a log link": Plated(f"(let [[a b] (repeatedly 2 #(sample (normal 0 1)))] {each('x y k', 'xs ys counts', '(observe (poisson (* y (exp (+ a (* b x))))) k)')} [a b])", LOGS),
    "a threshold": Plated(f"(let [{LINE}] {each('x c', 'xs coins', '(observe (flip 1.0) (= c (< 0.2 (+ a (* -2 (sample (normal (* b x) 0.7)))))))')} [a b])", "observing what it must equal"),
    "occupancy": Plated(f"(let [{LINE}] {each('x k', 'xs counts', '(observe (binomial 3 (if (sample (flip (inv-logit (+ a (* b x))))) 0.6 0)) k)')} [a b])", "a mixture"),
    "beside opaque code": Plated(f"(let [n ((fn go [] (if (sample (flip 0.5)) 0 (inc (go))))) {LINE}] (observe (poisson (inc n)) 2) (predict :n n) {each('x y', 'xs ys', '(observe (normal (+ a (* b x)) 1) y)')} [a n])", REGRESSION),
}  # fmt: skip
