;; A day's error in a chain of instruments, each of which adds its own kind of noise.
(defquery draw-reals []
  (let [offset (sample (uniform-continuous -1 1))
        gain (sample (truncated (normal 1 0.5) 0.2 2))
        signal (sample (normal offset gain))
        cable (sample (laplace signal 0.5))
        meter (sample (student-t-loc-scale 7 cable gain))
        glitch (sample (cauchy offset 0.1))
        reading (+ meter (* 0.3 (sample (student-t 9))))]
    {:reading reading :shown (max -5 (min 5 (+ reading glitch)))}))
