;; Ordinary differential equations, by the embedded Runge-Kutta pair of orders 5 and 4 in Dormand and Prince,
;; "A family of embedded Runge-Kutta formulae" (1980). It is Lisp, so every engine runs it, and the gradient follows.

;; The state and its rates after a step of length h, and a rougher state, of order 4, that shows the error.
(defn ppc/ode-step [f t y k1 h]
  (let [rates (fn [share state] (ppc/ode-rates (f (+ t (* share h)) state) y))
        k2 (rates 1/5 (ppc/ode-moved y h [1/5] k1))
        k3 (rates 3/10 (ppc/ode-moved y h [3/40 9/40] k1 k2))
        k4 (rates 4/5 (ppc/ode-moved y h [44/45 -56/15 32/9] k1 k2 k3))
        k5 (rates 8/9 (ppc/ode-moved y h [19372/6561 -25360/2187 64448/6561 -212/729] k1 k2 k3 k4))
        k6 (rates 1 (ppc/ode-moved y h [9017/3168 -355/33 46732/5247 49/176 -5103/18656] k1 k2 k3 k4 k5))
        next-y (ppc/ode-moved y h [35/384 500/1113 125/192 -2187/6784 11/84] k1 k3 k4 k5 k6)
        k7 (rates 1 next-y)
        rough-y (ppc/ode-moved y h [5179/57600 7571/16695 393/640 -92097/339200 187/2100 1/40] k1 k3 k4 k5 k6 k7)]
    [next-y k7 rough-y]))

;; The length of the next step. Its log is rounded, so that no gradient flows through the choice of steps.
(defn ppc/ode-next-length [h misfit]
  (let [log-growth (min (- (log 0.9) (* 0.1 (log misfit))) (log 5))]
    (exp (/ (floor (* 32 (+ (log h) log-growth))) 32))))

;; A short one, since the stages of a long step may all fall on one phase of a periodic rate, and show no error.
(defn ppc/ode-first-length [t end]
  (if (> end t) (ppc/ode-next-length (* 0.001 (- end t)) 1) 0.0))

;; On to the time `end`, which the last step lands on. `length` is that of the step to try first, or 0, and `steps` counts
;; those that have landed on no time. The loop ends before the checks, since a kernel goes on past a fault.
(defn ppc/ode-advance [f [t y rates length steps] end {:keys [rtol atol max-steps]}]
  (loop [t t, y y, rates rates, length (if (> length 0) length (ppc/ode-first-length t end)), steps steps]
    (let [is-last (>= (+ t length) end)
          h (if is-last (- end t) length)
          [next-y next-rates rough-y] (ppc/ode-step f t y rates h)
          misfit (ppc/ode-misfit y next-y rough-y rtol atol)
          is-good (<= misfit 1)
          has-arrived (and is-good is-last)
          next-length (ppc/ode-next-length h misfit)
          can-move (> (+ t next-length) t)]
      (if (and (not has-arrived) can-move (< steps max-steps))
        (let [[t y rates] (if is-good [(+ t h) next-y next-rates] [t y rates])]
          (recur t y rates next-length (inc steps)))
        (do (ppc/ode-require-progress (or has-arrived can-move) t)
            (ppc/ode-require-steps has-arrived t)
            [end next-y next-rates (if (> h 0) (max next-length length) length) steps])))))

(defn ppc/ode-options [given]
  (let [usual {:rtol 1e-6 :atol 1e-10 :max-steps 5000}]
    (when-not (and (map? given) (every? (fn [[k v]] (and (contains? usual k) (number? v) (pos? v))) given))
      (ppc/fail "ode takes as its options a map with positive numbers for any of :rtol, :atol and :max-steps"))
    (merge usual given)))

(defn ode
  ([f start t0 times] (ode f start t0 times {}))
  ([f start t0 times options]
   (when-not (and (sequential? start) (seq start) (every? number? start))
     (ppc/fail "ode needs a vector of numbers as its start, even for one equation"))
   (when-not (and (number? t0) (< (abs t0) ##Inf)) (ppc/fail "ode needs a finite number as its first time"))
   (when-not (sequential? times) (ppc/fail "ode needs a sequence of times"))
   (let [options (ppc/ode-options options)
         t0 (double t0)
         start (mapv double start)
         times (ppc/indexed times)
         ^{:role :iteration-count} size (count times)]
     (loop [i 0, point [t0 start (ppc/ode-rates (f t0 start) start) 0.0 0], path []]
       (if (< i size)
         (let [point (ppc/ode-advance f point (ppc/ode-next-time (ppc/item times i) (first point)) options)]
           (recur (inc i) point (ppc/push path (second point))))
         (vec (ppc/sized path size)))))))
