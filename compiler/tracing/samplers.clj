;; What tracing turns into kernel loops: a long inner product, and the standard draws that need rejection.

(defn ppc/long-dot [a b]
  (loop [at 0, total 0.0]
    (if (< at (count a))
      (recur (inc at) (+ total (* (double (nth a at)) (double (nth b at)))))
      total)))

(defn ppc/rows-times [rows v] (mapv (fn [row] (dot row v)) rows))

(defn ppc/unit [] (- 1.0 (ppc/uniform)))

;; Marsaglia and Tsang (2000), for a shape of 1 or more. The first test bounds the second by its Taylor series.
(defn ppc/large-gamma [shape]
  (let [d (- shape (/ 1.0 3))
        c (/ (sqrt (* 9.0 d)))]
    (loop []
      (let [z (ppc/normal)
            u (ppc/uniform)
            step (* c z)
            root (+ 1.0 step)
            v (* root root root)]
        (if (or (> (* u (min root 1.0)) (* (* 0.75 d) (* (* step step) (* step step))))
                (< (log (- 1.0 u)) (+ (* 0.5 z z) (* d (+ (- 1.0 v) (log v))))))
          (* d v)
          (recur))))))

(defn ppc/log-gamma [shape]
  (let [large (log (ppc/large-gamma (if (< shape 1.0) (+ shape 1.0) shape)))]
    (if (< shape 1.0) (+ large (/ (log (ppc/unit)) shape)) large)))

(defn ppc/small-poisson [rate]
  (loop [k 0.0, chance (exp (- rate)), left (ppc/unit)]
    (if (and (> left chance) (> chance 1e-18))
      (recur (+ k 1.0) (* chance (* rate (/ (+ k 1.0)))) (- left chance))
      k)))

;; Hörmann (1993), transformed rejection, for a rate of 10 or more.
(defn ppc/large-poisson [rate]
  (let [b (+ 0.931 (* 2.53 (sqrt rate)))
        a (- (* 0.02483 b) 0.059)
        height (+ 1.1239 (/ 1.1328 (- b 3.4)))]
    (loop []
      (let [u (- (ppc/unit) 0.5)
            edge (- 0.5 (abs u))
            k (floor (+ (* (+ (/ (* 2.0 a) edge) b) u) rate 0.43))
            level (log (/ (* (ppc/unit) height) (+ (/ a (* edge edge)) b)))]
        (if (and (>= k 0.0) (<= level (ppc/log-poisson k rate))) k (recur))))))

;; Written around the mode, since the plain terms cancel when the rate is huge.
(defn ppc/log-poisson [k rate]
  (if (< k 1000.0)
    (- (* k (log rate)) rate (log-gamma-fn (+ k 1.0)))
    (- k rate (* k (log1p (/ (- k rate) rate))) (* 0.5 (log (* 2.0 PI k))) (/ (* 12.0 k)))))

(defn ppc/poisson [rate]
  (if (< rate 12.0) (ppc/small-poisson rate) (ppc/large-poisson rate)))

(defn ppc/small-binomial [trials chance]
  (let [lesser (min chance (- 1.0 chance))
        odds (/ lesser (- 1.0 lesser))
        rare (loop [k 0.0, mass (exp (* trials (log1p (- lesser)))), left (ppc/unit)]
               (if (and (> left mass) (> mass 1e-18) (< k trials))
                 (recur (+ k 1.0) (* mass (* (* odds (- trials k)) (/ (+ k 1.0)))) (- left mass))
                 k))]
    (if (> chance 0.5) (- trials rare) rare)))

;; The median of the trials' uniforms is a beta draw, and settles half of them (Devroye 1986).
(defn ppc/binomial [trials chance]
  (loop [k 0.0, trials trials, chance chance]
    (if (> (* trials (min chance (- 1.0 chance))) 16.0)
      (let [half (floor (* 0.5 (+ trials 1.0)))
            below (ppc/large-gamma half)
            median (/ below (+ below (ppc/large-gamma (- (+ trials 1.0) half))))]
        (if (< median chance)
          (recur (+ k half) (- trials half) (/ (- chance median) (- 1.0 median)))
          (recur k (- half 1.0) (/ chance median))))
      (+ k (ppc/small-binomial trials chance)))))
