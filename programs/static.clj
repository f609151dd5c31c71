;; A random walk with six readings. The first five are linear and Gaussian; the last is not.
;; The model and its data are `static` from Lundén, Broman and Murray's poster,
;; "Combining Static and Dynamic Optimizations Using Closed-Form Solutions".
(defquery static
  (let [step (fn [x y]
               (observe (normal x 1) y)
               (sample (normal x 1)))
        x (reduce step (sample (normal 0 1)) [0.4 0.9 -0.1 -1.3 0.2])]
    (observe (normal 0 (+ 1 (abs x))) 2.1)
    x))
